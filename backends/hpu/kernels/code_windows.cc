#include "kernels/code_windows.h"

#include "kernels/integer_panels.h"
#include "kernels/line_kernel.h"
#include "kernels/window.h"

namespace parton::hpu {
namespace {

// A kernel on codes that computes one line of the output at a time.
class CodeLineKernel : public LineKernel {
 public:
  CodeLineKernel(const Program& program, const Geometry& geometry, const View& pixels,
                 const Result& result)
      : LineKernel(geometry, pixels, result),
        isa_(program.isa()),
        narrow_(program.narrow()),
        threads_(program.threads_for(cost().work)) {}

  Cost cost() const final { return {window_work(g) / 2}; }

  void run(const Frame& frame) const final {
    run_in_bands(frame, g.batch * g.output_height, threads_);
  }

  void run_lines(const Frame& frame, Index first, Index last, int worker) const final {
    for (Index line = first; line < last; ++line) run_line(frame, line, worker);
  }

 protected:
  virtual void run_line(const Frame& frame, Index line, int worker) const = 0;

  const Code* image_of(const Frame& frame, Index line) const {
    return reinterpret_cast<const Code*>(frame.bytes(pixels)) +
           line / g.output_height * g.height * g.width * pixels.strides[0];
  }

  const Isa& isa_;
  const NarrowIsa& narrow_;

 private:
  int threads_;
};

// The lines of a window are interleaved in strips, so that a word holds a column of one channel.
// With four codes in a word, a 3x3 filter is three dot products.
class CodeDepthwise final : public CodeLineKernel {
 public:
  CodeDepthwise(Program& program, const Geometry& geometry, const View& pixels, int zero_point,
                const View& weights, const Result& result)
      : CodeLineKernel(program, geometry, pixels, result),
        strip_lines_(word_bytes / narrow_.code_bytes),
        strips_(ceil_div(g.vertical.kernel, strip_lines_)),
        padding_(zero_point * (strip_lines_ == 4 ? 0x01010101 : 0x00010001)),
        panels_(program, weights, 1, zero_point, weight_order()) {
    constexpr Index band_bytes = 12 << 10;  // A part of the first-level cache.
    const Index pixel_bytes = g.channels * word_bytes;
    const Index tiles =
        std::max<Index>(band_bytes / (strips_ * 6 * g.horizontal.stride * pixel_bytes), 1);
    part_width_ = g.output_width <= 6 * tiles + 2 ? g.output_width : 6 * tiles;
    strip_words_ = round_up(reach_of(part_width_) * g.channels, isa_.lanes) + isa_.lanes;
    for (Index x = 0; x < part_width_; ++x)
      row_offsets_.push_back(x * g.horizontal.stride * pixel_bytes);
    for (Index strip = 0; strip < strips_; ++strip) {
      for (Index x = 0; x < g.horizontal.kernel; ++x)
        run_offsets_.push_back(strip * strip_words_ * word_bytes +
                               x * g.horizontal.dilate * pixel_bytes);
    }
    const std::vector<Code> line(reach_of(part_width_) * g.channels, zero_point);
    padding_line_ = program.add_literal({{std::ssize(line)}, DType::uint8}, line.data());
    bands_ = program.add_temporary(program.num_threads() * strips_ * strip_words_);
  }

  std::vector<View> views() const override {
    return result.views_and({pixels, panels_.view(), padding_line_, bands_});
  }
  std::string describe() const override { return "8-bit depthwise convolution" + result.fused; }

 private:
  WeightOrder weight_order() const {
    const Index width = g.horizontal.kernel;
    return {"columns", strips_ * width, 1,
            [width, height = g.vertical.kernel, lines = strip_lines_](Index run, Index place) {
              const Index y = run / width * lines + place;
              return y < height ? y * width + run % width : WeightOrder::zero;
            }};
  }

  Index reach_of(Index outputs) const {
    return (outputs - 1) * g.horizontal.stride + g.horizontal.reach();
  }

  void fill_band(const Frame& frame, Index line, Index x, Index outputs, Word* band) const {
    const Index left = x * g.horizontal.stride - g.horizontal.pad;
    const Index count = reach_of(outputs);
    const Index before = std::clamp<Index>(-left, 0, count);
    const Index inside = std::clamp<Index>(g.width - left - before, 0, count - before);
    const Index top = line % g.output_height * g.vertical.stride - g.vertical.pad;
    const Code* const image = image_of(frame, line);
    for (Index strip = 0; strip < strips_; ++strip, band += strip_words_) {
      std::array<const Code*, word_bytes> lines{};
      for (Index i = 0; i < strip_lines_; ++i) {
        const Index tap = strip * strip_lines_ + i;
        const Index y = top + tap * g.vertical.dilate;
        lines[i] = tap >= g.vertical.kernel ? lines[0]
                   : y < 0 || y >= g.height
                       ? reinterpret_cast<const Code*>(frame.bytes(padding_line_))
                       : image + (y * g.width + left + before) * g.channels;
      }
      std::fill_n(band, before * g.channels, padding_);
      narrow_.interleave_lines(lines, band + before * g.channels, inside * g.channels);
      std::fill(band + (before + inside) * g.channels, band + count * g.channels, padding_);
    }
  }

  void run_line(const Frame& frame, Index line, int worker) const override {
    Word* const band = reinterpret_cast<Word*>(frame[bands_]) + worker * strips_ * strip_words_;
    for (Index x = 0; x < g.output_width; x += part_width_) {
      const Index outputs = std::min(part_width_, g.output_width - x);
      fill_band(frame, line, x, outputs, band);
      NarrowProduct product{.rows = outputs,
                            .columns = g.channels,
                            .a = reinterpret_cast<const std::byte*>(band),
                            .row_offsets = row_offsets_.data(),
                            .run_offsets = run_offsets_,
                            .run_words = 1,
                            .target = result.target(frame, line * g.output_width + x, 0)};
      panels_.bind(frame, 0, 0, product);
      narrow_.multiply_by_column(product);
      finish(isa_, product.target, outputs, g.channels);
    }
  }

  Index strip_lines_;
  Index strips_;
  Word padding_;
  CodePanels panels_;
  Index part_width_ = 0;  // The outputs that one band serves.
  Index strip_words_ = 0;
  std::vector<Index> row_offsets_;
  std::vector<Index> run_offsets_;
  View padding_line_;
  View bands_;  // By worker.
};

class CodePooling final : public CodeLineKernel {
 public:
  CodePooling(const Program& program, WindowRow::Mode mode, float share, const Geometry& geometry,
              const View& pixels, Quantization meaning, const Result& result)
      : CodeLineKernel(program, geometry, pixels, result),
        mode_(mode),
        share_(share),
        meaning_(meaning) {}

  std::vector<View> views() const override { return result.views_and({pixels}); }
  std::string describe() const override {
    const bool only_widens = mode_ == WindowRow::Mode::sum && g.taps() == 1;
    return (only_widens ? "dequantization"
                        : std::string("8-bit ") + name_of_pooling(mode_, share_)) +
           result.fused;
  }

 private:
  void run_line(const Frame& frame, Index line, int /*worker*/) const override {
    const CodeWindowRow row{.mode = mode_,
                            .input = {image_of(frame, line), g.height, g.width, pixels.strides[0]},
                            .meaning = meaning_,
                            .channels = g.channels,
                            .vertical = g.vertical,
                            .horizontal = g.horizontal,
                            .y = line % g.output_height,
                            .output_width = g.output_width,
                            .share = share_,
                            .target = result.target(frame, line * g.output_width, 0)};
    narrow_.pool_codes(row);
    finish(isa_, row.target, g.output_width, g.channels);
  }

  WindowRow::Mode mode_;
  float share_;
  Quantization meaning_;
};

}  // namespace

void add_code_depthwise(Program& program, const Geometry& geometry, const View& pixels,
                        int zero_point, const View& weights, const Result& result) {
  program.add_kernel(
      std::make_unique<CodeDepthwise>(program, geometry, pixels, zero_point, weights, result));
}

void add_code_pooling(Program& program, WindowRow::Mode mode, float share, const Geometry& geometry,
                      const View& pixels, Quantization meaning, const Result& result) {
  program.add_kernel(
      std::make_unique<CodePooling>(program, mode, share, geometry, pixels, meaning, result));
}

}  // namespace parton::hpu
