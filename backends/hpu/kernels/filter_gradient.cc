#include "kernels/filter_gradient.h"

#include <algorithm>
#include <array>

#include <parton/threads.h>

#include "kernels/block_copy.h"
#include "kernels/sums.h"

namespace parton::hpu {
namespace {

constexpr Index chunk_pixels = 128;
constexpr Index gradient_block_rows = 288;
constexpr Index block_filters = 128;

// Keeps a column of sums from falling into one set of the cache.
constexpr Index row_skew = 16;

// A task has some channels, with all their taps, and some filters.
struct Blocking {
  explicit Blocking(const Geometry& g)
      : channel_blocks(ceil_div(g.channels, std::max<Index>(1, gradient_block_rows / g.taps()))),
        channels(ceil_div(g.channels, channel_blocks)),
        filters(std::min(g.filters, block_filters)),
        count(ceil_div(g.channels, channels) * ceil_div(g.filters, filters)) {}

  Index channel_blocks;
  Index channels;
  Index filters;
  Index count;
};

// A product whose rows are a window's elements and whose depth runs over the output pixels, each of
// which is a run of one. The image is read in place, and only the response is packed.
class FilterGradient final : public Kernel {
 public:
  FilterGradient(Program& program, const Geometry& g, const View& pixels, const View& response,
                 const View& parts)
      : isa_(program.isa()),
        g_(g),
        blocks_(g),
        pixels_(pixels),
        response_(response),
        parts_(parts),
        threads_(program.threads_for(g.multiply_adds())),
        width_(round_up(blocks_.filters, isa_.lanes) + row_skew),
        panels_size_(std::max(chunk_pixels, blocks_.channels * g.taps()) * width_),
        worker_size_(panels_size_ + blocks_.channels * g.taps() * width_),
        scratch_(program.add_temporary(threads_ * worker_size_)) {}

  std::vector<View> views() const override { return {pixels_, response_, parts_, scratch_}; }
  std::string describe() const override { return "filter gradient"; }

  void run(const Frame& frame) const override {
    const Index across = ceil_div(g_.filters, blocks_.filters);
    parallel_for(parts_.shape[0] * blocks_.count, threads_, [&](Index task, int worker) {
      const Index block = task % blocks_.count;
      run_task(frame, task / blocks_.count, block / across * blocks_.channels,
               block % across * blocks_.filters, frame[scratch_] + worker * worker_size_);
    });
  }

 private:
  // Neighbouring rows are neighbouring channels, so that a tile reads one cache line at each step.
  std::vector<Index> offsets_by_tap(Index channels) const {
    std::vector<Index> offsets;
    offsets.reserve(g_.taps() * channels);
    for (Index y = 0; y < g_.vertical.kernel; ++y) {
      for (Index x = 0; x < g_.horizontal.kernel; ++x) {
        const Index pixel = y * g_.vertical.dilate * g_.width + x * g_.horizontal.dilate;
        for (Index i = 0; i < channels; ++i) offsets.push_back(pixel * pixels_.strides[0] + i);
      }
    }
    return offsets;
  }

  void run_task(const Frame& frame, Index part, Index channel, Index filter, float* panels) const {
    const Index begin = part * g_.output_pixels() / parts_.shape[0];
    const Index end = (part + 1) * g_.output_pixels() / parts_.shape[0];
    const Index channels = std::min(blocks_.channels, g_.channels - channel);
    const Index rows = channels * g_.taps();
    const std::vector<Index> row_offsets = offsets_by_tap(channels);
    const Index filters = std::min(blocks_.filters, g_.filters - filter);
    float* const sums = panels + panels_size_;
    std::array<Index, chunk_pixels> windows;
    for (Index first = begin; first < end; first += chunk_pixels) {
      const Index count = std::min(chunk_pixels, end - first);
      const std::span<Index> runs(windows.data(), count);
      g_.find_windows(first, runs, pixels_.strides[0]);
      pack_panels(
          isa_, {frame[response_] + first * response_.strides[0] + filter, response_.strides[0], 1},
          count, filters, panels);
      isa_.multiply(
          {.rows = rows,
           .columns = round_up(filters, isa_.lanes),
           .a = frame[pixels_] + channel,
           .row_offsets = row_offsets.data(),
           .run_offsets = runs,
           .run_length = 1,
           .b = panels,
           .next_b = panels,
           .c = sums,
           .c_stride = width_,
           .epilogue = {.residual = first == begin ? nullptr : sums, .residual_stride = width_}});
    }
    const Index filter_size = g_.channels * g_.taps();
    float* const result =
        frame[parts_] + part * parts_.strides[0] + filter * filter_size + channel * g_.taps();
    const Index taps = g_.taps();
    for (Index i = 0; i < channels; ++i) {
      copy_block({sums + i * width_, channels * width_, 1}, {panels + i * taps * width_, width_, 1},
                 taps, filters);
    }
    copy_block({panels, width_, 1}, {result, 1, filter_size}, rows, filters);
  }

  const Isa& isa_;
  Geometry g_;
  Blocking blocks_;
  View pixels_;
  View response_;
  View parts_;
  int threads_;
  Index width_;
  Index panels_size_;  // They also hold the sums in their final order.
  Index worker_size_;
  View scratch_;
};

}  // namespace

Expression add_filter_gradient(Program& program, const Geometry& g, const View& pixels,
                               const View& response, const Shape& shape) {
  // Pixels are divided only as far as there are too few blocks to share out.
  const Index count = std::clamp<Index>(g.output_pixels() / chunk_pixels, 1,
                                        ceil_div(most_parts, Blocking(g).count));
  const View parts = program.add_temporary({count, shape.num_elements()}, row_major(2));
  program.add_kernel(std::make_unique<FilterGradient>(program, g, pixels, response, parts));
  const auto part = [&](Index index) {
    return reshaped(narrowed(parts, 0, index, 1), shape).value_or(View());
  };
  Expression total = part(0);
  for (Index index = 1; index < count; ++index) {
    total = Expression(Function::add, {total, part(index)});
  }
  return total;
}

}  // namespace parton::hpu
