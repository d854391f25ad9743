#include "kernels/filter_gradient.h"

#include <algorithm>
#include <array>

#include <parton/threads.h>

#include "kernels/block_copy.h"
#include "kernels/division.h"
#include "kernels/planes.h"
#include "kernels/sums.h"

namespace parton::hpu {
namespace {

constexpr Index chunk_pixels = 128;
constexpr Index gradient_block_rows = 288;
constexpr Index block_filters = 128;

// Keeps a column of sums from falling into one set of the cache.
constexpr Index row_skew = 16;

Geometry one_group_of(Geometry g) {
  g.channels /= g.groups;
  g.filters /= std::exchange(g.groups, 1);
  return g;
}

// A task has some channels of one group, with all their taps, and some of its filters.
struct Blocking {
  // With few pixels, storing the results takes most of the time, and is faster in long rows.
  static bool has_few_pixels(const Geometry& g) { return g.output_pixels() <= 2 * chunk_pixels; }
  static Index most_rows(const Geometry& g) {
    return gradient_block_rows * (has_few_pixels(g) ? 4 : 1);
  }
  static Index most_filters(const Geometry& g) {
    return block_filters / (has_few_pixels(g) ? 2 : 1);
  }

  explicit Blocking(const Geometry& g, Index other_tasks = 1, int threads = 1)
      : channel_blocks(
            Division{g.channels, ceil_div(g.channels, std::max<Index>(1, most_rows(g) / g.taps())),
                     other_tasks * ceil_div(g.filters, most_filters(g)), ceil_div(12, g.taps())}
                .best_parts(threads)),
        channels(ceil_div(g.channels, channel_blocks)),
        filters(std::min(g.filters, most_filters(g))),
        count(ceil_div(g.channels, channels) * ceil_div(g.filters, filters)) {}

  Index channel_blocks;
  Index channels;
  Index filters;
  Index count;
};

// A matrix product with a row for each tap of each channel, whose depth is the output pixels. The
// image is read in place, by indirection, and only the output gradient is packed.
class FilterGradient final : public Kernel {
 public:
  FilterGradient(Program& program, const Geometry& g, const View& pixels,
                 const View& output_gradient, const View& parts)
      : isa_(program.isa()),
        g_(one_group_of(g)),
        groups_(g.groups),
        taps_(g.run_offsets(1, 1)),
        threads_(program.threads_for(g.multiply_adds())),
        blocks_(g_, parts.shape[0] * groups_, threads_),
        pixels_(pixels),
        output_gradient_(output_gradient),
        parts_(parts),
        width_(round_up(blocks_.filters, isa_.lanes) + row_skew),
        panels_size_(std::max(chunk_pixels, blocks_.channels * g.taps()) * width_),
        worker_size_(panels_size_ + blocks_.channels * g.taps() * width_),
        scratch_(program.add_temporary(threads_ * worker_size_)) {}

  std::vector<View> views() const override { return {pixels_, output_gradient_, parts_, scratch_}; }
  std::string describe() const override { return "filter gradient"; }

  void run(const Frame& frame) const override {
    const Index across = ceil_div(g_.filters, blocks_.filters);
    parallel_for(parts_.shape[0] * groups_ * blocks_.count, threads_, [&](Index task, int worker) {
      const Index block = task % blocks_.count;
      run_task(frame, task / blocks_.count / groups_, task / blocks_.count % groups_,
               block / across * blocks_.channels, block % across * blocks_.filters,
               frame[scratch_] + worker * worker_size_);
    });
  }

 private:
  // Neighbouring rows are neighbouring channels, so that a tile reads one cache line at each step.
  // For few pixels that saves less than it costs to reorder the sums.
  bool goes_by_tap() const { return g_.taps() > 1 && !Blocking::has_few_pixels(g_); }

  std::vector<Index> offsets_of_rows(Index channels) const {
    const Index taps = g_.taps();
    const auto [tap_step, channel_step] =
        goes_by_tap() ? std::pair<Index, Index>(channels, 1) : std::pair<Index, Index>(1, taps);
    std::vector<Index> offsets(taps * channels);
    for (Index tap = 0; tap < taps; ++tap) {
      for (Index i = 0; i < channels; ++i)
        offsets[tap * tap_step + i * channel_step] = taps_[tap] * pixels_.strides[0] + i;
    }
    return offsets;
  }

  void run_task(const Frame& frame, Index part, Index group, Index channel, Index filter,
                float* panels) const {
    const auto [begin, end] = part_of(g_.output_pixels(), parts_.shape[0], part);
    const Index channels = std::min(blocks_.channels, g_.channels - channel);
    const Index rows = channels * g_.taps();
    const std::vector<Index> row_offsets = offsets_of_rows(channels);
    const Index filters = std::min(blocks_.filters, g_.filters - filter);
    filter += group * g_.filters;
    float* const sums = panels + panels_size_;
    std::array<Index, chunk_pixels> windows;
    for (Index first = begin; first < end; first += chunk_pixels) {
      const Index count = std::min(chunk_pixels, end - first);
      const std::span<Index> runs(windows.data(), count);
      g_.find_windows(first, runs, pixels_.strides[0]);
      pack_panels(isa_,
                  {frame[output_gradient_] + first * output_gradient_.strides[0] + filter,
                   output_gradient_.strides[0], 1},
                  count, filters, panels);
      isa_.multiply(
          {.rows = rows,
           .columns = round_up(filters, isa_.lanes),
           .a = frame[pixels_] + group * g_.channels + channel,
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
    for (Index i = 0; i < channels && goes_by_tap(); ++i) {
      copy_block(isa_, {sums + i * width_, channels * width_, 1},
                 {panels + i * taps * width_, width_, 1}, taps, filters);
    }
    copy_block(isa_, {goes_by_tap() ? panels : sums, width_, 1}, {result, 1, filter_size}, rows,
               filters);
  }

  const Isa& isa_;
  Geometry g_;
  Index groups_;
  std::vector<Index> taps_;
  int threads_;
  Blocking blocks_;
  View pixels_;
  View output_gradient_;
  View parts_;
  Index width_;
  Index panels_size_;  // The panels' memory also serves to reorder the sums.
  Index worker_size_;
  View scratch_;
};

// With one filter to each channel, a tap's gradient is a column sum of products.
class DepthwiseFilterGradient final : public Kernel {
 public:
  DepthwiseFilterGradient(Program& program, const Geometry& g, const View& pixels,
                          const View& output_gradient, const View& result)
      : isa_(program.isa()),
        g_(g),
        taps_(g.run_offsets(1, 1)),
        pixels_(pixels),
        output_gradient_(output_gradient),
        result_(result),
        parts_(program,
               {g.output_pixels() / g.output_width, g.output_width * g.channels * g.taps()},
               g.channels * g.taps()) {}

  std::vector<View> views() const override {
    return {pixels_, output_gradient_, result_, parts_.view()};
  }
  std::string describe() const override { return "depthwise filter gradient"; }

  void run(const Frame& frame) const override {
    const Index stride = pixels_.strides[0];
    const Index gradient_stride = output_gradient_.strides[0];
    const double* const totals = parts_.total(frame, [&](Index first, Index lines, double* sums) {
      for (Index line = first; line < first + lines; ++line) {
        Index window = 0;
        g_.find_windows(line * g_.output_width, {&window, 1}, stride);
        for (Index tap = 0; tap < g_.taps(); ++tap) {
          isa_.sum_columns(
              {frame[pixels_] + window + taps_[tap] * stride, g_.horizontal.stride * stride,
               frame[output_gradient_] + line * g_.output_width * gradient_stride, gradient_stride},
              g_.output_width, g_.channels, sums + tap * g_.channels);
        }
      }
    });
    for (Index i = 0; i < g_.channels * g_.taps(); ++i) {
      frame[result_][i] = static_cast<float>(totals[i % g_.taps() * g_.channels + i / g_.taps()]);
    }
  }

 private:
  const Isa& isa_;
  Geometry g_;
  std::vector<Index> taps_;
  View pixels_;
  View output_gradient_;
  View result_;
  ColumnParts parts_;
};

}  // namespace

View add_filter_gradient(Program& program, const Geometry& g, const View& pixels,
                         const View& output_gradient, const Shape& shape) {
  const View result = program.add_temporary({shape}, row_major(shape.rank()));
  if (g.is_depthwise()) {
    program.add_kernel(
        std::make_unique<DepthwiseFilterGradient>(program, g, pixels, output_gradient, result));
    return result;
  }
  // Pixels are divided only as far as there are too few blocks to share out.
  const Index count =
      parts_of_sum(g.output_pixels(), chunk_pixels, g.groups * Blocking(one_group_of(g)).count);
  const Index size = shape.num_elements();
  const View parts = count == 1 ? reshaped(result, {1, size}).value_or(View())
                                : program.add_temporary({{count, size}}, row_major(2));
  program.add_kernel(std::make_unique<FilterGradient>(program, g, pixels, output_gradient, parts));
  if (count > 1) {
    add_plane_reduction(program, Function::add, 1,
                        reshaped(parts, {1, count, size}).value_or(View()), result);
  }
  return result;
}

}  // namespace parton::hpu
