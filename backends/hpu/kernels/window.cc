#include "kernels/window.h"

#include <algorithm>

#include <parton/threads.h>

#include "kernels/line_kernel.h"

namespace parton::hpu {
namespace {

using Mode = WindowRow::Mode;

class Window final : public LineKernel {
 public:
  Window(const Program& program, Mode mode, const Geometry& g, const View& pixels,
         const View& weights, Result result, const View& center = {}, float share = 1)
      : LineKernel(g, pixels, std::move(result)),
        isa_(program.isa()),
        mode_(mode),
        weights_(weights),
        center_(center),
        share_(share),
        threads_(program.threads_for(cost().work)) {}

  Cost cost() const override { return {window_work(g)}; }
  std::vector<View> views() const override { return result.views_and({pixels, weights_, center_}); }

  std::string describe() const override {
    const char* const name = mode_ != Mode::weighted ? name_of_pooling(mode_, share_)
                             : g.taps() == 1         ? "scaling by channel"
                                                     : "depthwise convolution";
    return name + result.fused;
  }

  void run(const Frame& frame) const override {
    run_in_bands(frame, threads_ == 1 ? 1 : Index{2} * threads_, threads_);
  }

  void run_lines(const Frame& frame, Index first, Index last, int /*worker*/) const override {
    while (first < last) {
      WindowRow rows = row_of(frame, first);
      rows.lines = std::min({last - first, g.output_height - rows.y, most_window_lines});
      isa_.window_row(rows);
      first += rows.lines;
    }
  }

  WindowRow row_of(const Frame& frame, Index line) const {
    const Index stride = pixels.strides[0];
    const Index image = line / g.output_height;
    return {
        .mode = mode_,
        .input = {frame[pixels] + image * g.height * g.width * stride, g.height, g.width, stride},
        .channels = g.channels,
        .vertical = g.vertical,
        .horizontal = g.horizontal,
        .weights = frame[weights_],
        .center = frame[center_],
        .y = line % g.output_height,
        .output_width = g.output_width,
        .output = frame[result.rows] + line * g.output_width * result.stride(),
        .output_stride = result.stride(),
        .epilogue = result.epilogue(frame).from(line * g.output_width, 0),
        .share = share_};
  }

 private:
  const Isa& isa_;
  Mode mode_;
  View weights_;
  View center_;
  float share_;
  int threads_;
};

// Windows overlap in the input, so a task owns a whole image.
class WindowGradient final : public Kernel {
 public:
  WindowGradient(const Program& program, Mode mode, const Geometry& g, const View& pixels,
                 const View& output_gradient, const View& gradient)
      : isa_(program.isa()),
        forward_(program, mode, g, pixels, View(), {.rows = output_gradient}),
        gradient_(gradient),
        threads_(program.threads_for(2 * window_work(g))) {}

  std::vector<View> views() const override {
    return forward_.result.views_and({forward_.pixels, gradient_});
  }
  std::string describe() const override { return forward_.describe() + " gradient"; }

  void run(const Frame& frame) const override {
    const Geometry& g = forward_.g;
    const Index size = g.height * g.width * g.channels;
    parallel_for(g.batch, threads_, [&](Index image, int /*worker*/) {
      float* const gradient = frame[gradient_] + image * size;
      std::fill_n(gradient, size, 0.0F);
      for (Index y = 0; y < g.output_height; ++y) {
        isa_.window_gradient(forward_.row_of(frame, image * g.output_height + y), gradient);
      }
    });
  }

 private:
  const Isa& isa_;
  Window forward_;
  View gradient_;
  int threads_;
};

}  // namespace

const char* name_of_pooling(Mode mode, float share) {
  return mode == Mode::max                 ? "max pooling"
         : mode == Mode::sum && share == 1 ? "sum pooling"
                                           : "average pooling";
}

void add_pooling_gradient(Program& program, Mode mode, const Geometry& geometry, const View& pixels,
                          const View& output_gradient, const View& gradient) {
  program.add_kernel(
      std::make_unique<WindowGradient>(program, mode, geometry, pixels, output_gradient, gradient));
}

void add_depthwise(Program& program, const Geometry& geometry, const View& pixels,
                   const Filters& filters, const Result& result) {
  const Index channels = geometry.channels;
  const View packed = filters.add_packed(program, "taps", geometry.taps() * channels,
                                         [=](const FilterReader& reader, float* out) {
                                           reader.read(0, channels, 0, 1, out, channels);
                                         });
  program.add_kernel(
      std::make_unique<Window>(program, Mode::weighted, geometry, pixels, packed, result));
}

void add_channel_scaling(Program& program, const Geometry& geometry, const View& pixels,
                         const View& center, const View& scales, const Result& result) {
  program.add_kernel(
      std::make_unique<Window>(program, Mode::weighted, geometry, pixels, scales, result, center));
}

void add_pooling(Program& program, Mode mode, float share, const Geometry& geometry,
                 const View& pixels, const Result& result) {
  program.add_kernel(
      std::make_unique<Window>(program, mode, geometry, pixels, View(), result, View(), share));
}

}  // namespace parton::hpu
