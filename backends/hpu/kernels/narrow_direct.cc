#include "kernels/narrow_direct.h"

#include <cstring>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/integer_panels.h"
#include "kernels/line_kernel.h"
#include "kernels/pair_panels.h"

namespace parton::hpu {
namespace {

// A task is some whole lines of the output, and some of the filters. Where windows cannot be read
// in place, it first copies their lines to a band: the worker's own buffer, which has the padding
// and the product's element type.
class NarrowDirect : public LineKernel {
 public:
  std::vector<View> views() const final {
    std::vector<View> all = own_views();
    all.insert(all.end(), {pixels, bands_});
    return result.views_and(std::move(all));
  }
  std::string describe() const final { return name_ + result.fused; }

  Cost cost() const final { return {work_, g.filters * depth_words() * word_bytes}; }

  void run(const Frame& frame) const final {
    const Index parts = g.groups * chunks_;
    parallel_for(blocks_ * parts, threads_, [&](Index task, int worker) {
      const Index block = weights_outermost_ ? task % blocks_ : task / parts;
      const Index part = weights_outermost_ ? task / blocks_ : task % parts;
      const Lines lines = read(frame, block * block_lines_,
                               std::min((block + 1) * block_lines_, all_lines()), worker);
      multiply(frame, lines, part / chunks_, part % chunks_ * chunk_columns_, chunk_columns_,
               block + 1 < blocks_ && (weights_outermost_ || parts == 1));
    });
  }

  void run_lines(const Frame& frame, Index first, Index last, int worker) const final {
    for (; first < last; first += block_lines_) {
      const Lines lines = read(frame, first, std::min(first + block_lines_, last), worker);
      for (Index group = 0; group < g.groups; ++group)
        multiply(frame, lines, group, 0, g.filters, true);
    }
  }

 protected:
  /// A band has `channels` elements of `element_bytes` for each pixel, and `padding` in each byte
  /// that is outside the image.
  NarrowDirect(Program& program, std::string name, const Geometry& geometry, const View& pixels,
               Result result, Index channels, Index element_bytes, Code padding)
      : LineKernel(geometry, pixels, std::move(result)),
        isa_(program.isa()),
        narrow_(program.narrow()),
        name_(std::move(name)),
        padding_(padding),
        group_bytes_(channels / g.groups * element_bytes),
        padded_(g),
        work_(g.multiply_adds() * static_cast<double>(element_bytes) / 4),
        threads_(program.threads_for(work_)) {
    const Index height = (g.output_height - 1) * g.vertical.stride + g.vertical.reach();
    const Index width = (g.output_width - 1) * g.horizontal.stride + g.horizontal.reach();
    // A run that ends inside a word is read to the word's end, which only a band has room for.
    const bool has_band = element_bytes > 1 || group_bytes_ % word_bytes != 0 ||
                          g.vertical.pad > 0 || g.horizontal.pad > 0 || height > g.height ||
                          width > g.width;
    pixel_bytes_ = has_band ? channels * element_bytes : pixels.strides[0];
    if (has_band) {
      padded_.height = height;
      padded_.width = width;
    }
    plan_runs();
    plan_tasks();
    if (!has_band) return;
    Index most_lines = 0;
    for (Index first = 0; first < g.output_height; ++first) {
      most_lines = std::max(most_lines, top_of(first + block_lines_ - 1) - top_of(first));
    }
    band_bytes_ = round_up((most_lines + g.vertical.reach()) * line_bytes() + word_bytes, 64);
    bands_ =
        program.add_temporary({{program.num_threads() * band_bytes_}, DType::uint8}, row_major(1));
  }

  virtual std::vector<View> own_views() const = 0;
  /// Brings `count` pixels, from the image's pixel `first` on, into the form of a band.
  virtual void copy_pixels(const Frame& frame, Index first, Index count, std::byte* out) const = 0;
  /// Gives the product the weights from filter `first` of a group on, and runs it.
  virtual void compute(const Frame& frame, Index row, Index group, Index first,
                       NarrowProduct& product) const = 0;

  Index depth_words() const { return std::ssize(run_offsets_) * run_words(); }
  Index run_words() const { return ceil_div(run_taps_ * group_bytes_, word_bytes); }

  const Isa& isa_;
  const NarrowIsa& narrow_;
  Index run_taps_ = 1;

 private:
  static constexpr Index most_rows = 240;

  // Lines of the output, and where the first line of their windows is.
  struct Lines {
    Index first;
    Index last;
    const std::byte* top;
  };

  Index all_lines() const { return g.batch * g.output_height; }
  Index line_bytes() const { return padded_.width * pixel_bytes_; }
  // The first input line of an output line, numbered through all padded images.
  Index top_of(Index line) const {
    return line / g.output_height * padded_.height + line % g.output_height * g.vertical.stride;
  }

  void plan_runs() {
    if (g.horizontal.dilate == 1 && pixel_bytes_ == group_bytes_) run_taps_ = g.horizontal.kernel;
    run_offsets_ = padded_.run_offsets(run_taps_, pixel_bytes_);
  }

  // Small weights stay in cache, and short blocks keep the rows there too. Large ones should pass
  // only once.
  void plan_tasks() {
    constexpr Index small_weights = 256 << 10;
    constexpr Index tasks_per_thread = 4;
    const Index filters = g.filters / g.groups;
    const Index weight_bytes = filters * depth_words() * word_bytes;
    const Index wanted_rows = weight_bytes <= small_weights ? most_rows / 2 : most_rows;
    blocks_ = ceil_div(all_lines(), std::max<Index>(wanted_rows / g.output_width, 1));
    // Neighbouring tasks go to one thread, so each reads only its share of the larger operand.
    weights_outermost_ = threads_ > 1 && weight_bytes > g.batch * g.height * g.width * group_bytes_;
    if (!weights_outermost_ && blocks_ > 1) blocks_ = round_up(blocks_, threads_);
    // With fewer panels than threads, the lines are divided further, down to one tile of rows.
    const Index panels = g.groups * ceil_div(filters, isa_.panel_width);
    blocks_ = std::max(blocks_, std::min(threads_ / panels, g.output_pixels() / 6));
    block_lines_ = ceil_div(all_lines(), blocks_);
    if (g.output_width == 1 && blocks_ > 1) block_lines_ = round_up(block_lines_, 6);
    blocks_ = ceil_div(all_lines(), block_lines_);
    const Index chunks = threads_ == 1 ? 1
                                       : ceil_div(threads_ * tasks_per_thread,
                                                  (weights_outermost_ ? 1 : blocks_) * g.groups);
    chunk_columns_ = round_up(ceil_div(filters, chunks), isa_.panel_width);
    chunks_ = ceil_div(filters, chunk_columns_);
  }

  Lines read(const Frame& frame, Index first, Index last, int worker) const {
    const Index top = top_of(first);
    if (!bands_) return {first, last, frame.bytes(pixels) + top * line_bytes()};
    std::byte* const band = frame.bytes(bands_) + worker * band_bytes_;
    const Index end = top_of(last - 1) + g.vertical.reach();
    const Index before = std::min(g.horizontal.pad, padded_.width);
    const Index inside = std::min(g.width, padded_.width - before);
    const auto pad = [&](std::byte* out, Index count) {
      if (count > 0) std::memset(out, padding_, count * pixel_bytes_);
    };
    std::byte* out = band;
    Index image = top / padded_.height;
    for (Index line = top, y = top % padded_.height; line < end; ++line, ++y, out += line_bytes()) {
      if (y == padded_.height) y = 0, ++image;
      if (g.vertical.kernel == 1 && y % g.vertical.stride != 0) continue;
      const Index own = y - g.vertical.pad;
      if (own < 0 || own >= g.height) {
        pad(out, padded_.width);
        continue;
      }
      pad(out, before);
      copy_pixels(frame, (image * g.height + own) * g.width, inside, out + before * pixel_bytes_);
      pad(out + (before + inside) * pixel_bytes_, padded_.width - before - inside);
    }
    return {first, last, band};
  }

  void multiply(const Frame& frame, const Lines& lines, Index group, Index first,
                Index most_columns, bool same_weights_next) const {
    const Index filters = g.filters / g.groups;
    const Index columns = std::min(most_columns, filters - first);
    const Index column = group * filters + first;
    const Index end = lines.last * g.output_width;
    for (Index row = lines.first * g.output_width; row < end; row += most_rows) {
      std::array<Index, most_rows> offsets;
      const Index rows = std::min(+most_rows, end - row);
      padded_.find_windows(row, {offsets.data(), static_cast<std::size_t>(rows)}, pixel_bytes_);
      NarrowProduct product{
          .rows = rows,
          .columns = columns,
          .a = lines.top - top_of(lines.first) * line_bytes() + group * group_bytes_,
          .row_offsets = offsets.data(),
          .run_offsets = run_offsets_,
          .run_words = run_words(),
          .next_offset = same_weights_next ? 0 : round_up(columns, isa_.lanes) * depth_words(),
          .target = result.target(frame, row, column)};
      compute(frame, row, group, first, product);
      finish(isa_, product.target, rows, columns);
    }
  }

  std::string name_;
  Code padding_;
  Index group_bytes_;  // Of one pixel.
  Geometry padded_;    // With the extents of the images that windows are read from.
  double work_;
  int threads_;
  Index pixel_bytes_ = 0;
  std::vector<Index> run_offsets_;
  Index block_lines_ = 0;
  Index blocks_ = 0;
  Index chunk_columns_ = 0;
  Index chunks_ = 0;
  bool weights_outermost_ = false;
  Index band_bytes_ = 0;
  View bands_;  // By worker.
};

class CodeDirect final : public NarrowDirect {
 public:
  // Widening takes the zero point off.
  CodeDirect(Program& program, const std::string& name, const Geometry& geometry,
             const CodePixels& pixels, const View& weights, const Result& result)
      : NarrowDirect(program, name, geometry, pixels.codes, result, geometry.channels,
                     program.narrow().code_bytes,
                     program.narrow().code_bytes == 1 ? pixels.zero_point : 0),
        zero_point_(pixels.zero_point),
        row_zero_points_(pixels.row_zero_points),
        panels_(program, weights, g.groups,
                row_zero_points_ ? std::nullopt : std::optional(widens() ? 0 : zero_point_),
                weight_order()) {}

 private:
  bool widens() const { return narrow_.code_bytes > 1; }

  WeightOrder weight_order() const {
    const Index channels = g.channels / g.groups;
    return {fmt::format("runs of {}", run_taps_), g.taps() / run_taps_, run_words(),
            [channels, taps = g.taps(), run_taps = run_taps_](Index run, Index place) {
              return place < run_taps * channels
                         ? place % channels * taps + run * run_taps + place / channels
                         : WeightOrder::zero;
            }};
  }

  std::vector<View> own_views() const override { return {panels_.view(), row_zero_points_}; }

  void copy_pixels(const Frame& frame, Index first, Index count, std::byte* out) const override {
    const Index stride = pixels.strides[0];
    const Index run = stride == g.channels ? count : 1;
    for (Index i = 0; i < count; i += run) {
      const Code* const codes =
          reinterpret_cast<const Code*>(frame.bytes(pixels)) + (first + i) * stride;
      if (widens()) {
        narrow_.widen_codes(codes, zero_point_,
                            reinterpret_cast<std::int16_t*>(out) + i * g.channels,
                            run * g.channels);
      } else {
        std::memcpy(out + i * g.channels, codes, run * g.channels);
      }
    }
  }

  void compute(const Frame& frame, Index row, Index group, Index first,
               NarrowProduct& product) const override {
    panels_.bind(frame, group, first, product);
    if (row_zero_points_)
      product.row_zero_points = reinterpret_cast<const Word*>(frame.bytes(row_zero_points_)) + row;
    narrow_.multiply_codes(product);
  }

  int zero_point_;
  View row_zero_points_;
  CodePanels panels_;
};

class PairDirect final : public NarrowDirect {
 public:
  PairDirect(Program& program, const std::string& name, const Geometry& geometry,
             const View& pixels, const Filters& filters, const Result& result)
      : NarrowDirect(program, name, geometry, pixels, result, round_up(geometry.channels, 2), 2, 0),
        panels_(add_pair_panels(program, g, filters)) {}

 private:
  std::vector<View> own_views() const override { return {panels_}; }

  void copy_pixels(const Frame& frame, Index first, Index count, std::byte* out) const override {
    const Index stride = pixels.strides[0];
    const float* const source = frame[pixels] + first * stride;
    const Index even = round_up(g.channels, 2);
    auto* const bits = reinterpret_cast<std::uint16_t*>(out);
    if (stride == g.channels && even == g.channels)
      return narrow_.narrow_to_bfloat16(source, bits, count * even);
    for (Index i = 0; i < count; ++i) {
      bits[(i + 1) * even - 1] = 0;
      narrow_.narrow_to_bfloat16(source + i * stride, bits + i * even, g.channels);
    }
  }

  void compute(const Frame& frame, Index /*row*/, Index group, Index first,
               NarrowProduct& product) const override {
    const Index column = group * round_up(g.filters / g.groups, isa_.lanes) + first;
    product.b = reinterpret_cast<const Word*>(frame[panels_]) + column * depth_words();
    narrow_.multiply_pairs(product);
  }

  View panels_;
};

}  // namespace

void add_code_direct(Program& program, const std::string& name, const Geometry& geometry,
                     const CodePixels& pixels, const View& weights, const Result& result) {
  program.add_kernel(
      std::make_unique<CodeDirect>(program, "8-bit " + name, geometry, pixels, weights, result));
}

bool suits_pairs(const Geometry& g, const Program& program, bool packs_each_time) {
  // Narrowing the pixels and packing the weights must be small beside the product.
  constexpr Index least_channels = 4;
  constexpr Index least_rows_to_pack_for = 256;
  if (g.channels < least_channels ||
      (packs_each_time && g.output_pixels() < least_rows_to_pack_for))
    return false;
  return program.narrow().multiply_pairs != nullptr && g.is_planar() &&
         (g.groups == 1 || g.channels / g.groups % 2 == 0);
}

void add_pair_direct(Program& program, const std::string& name, const Geometry& geometry,
                     const View& pixels, const Filters& filters, const Result& result) {
  program.add_kernel(
      std::make_unique<PairDirect>(program, "16-bit " + name, geometry, pixels, filters, result));
}

}  // namespace parton::hpu
