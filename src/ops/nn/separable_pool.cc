#include "ops/nn/separable_pool.h"

#include <limits>

#include "ops/vector_width.h"

namespace parton::ops {
namespace {

// A slice is the part of the output that has one depth. Sums are in float64.
template <class T, bool IsMax>
class SlicePooling {
 public:
  using Total = std::conditional_t<IsMax, T, double>;

  SlicePooling(const Pool& pool, const Window& window)
      : window_(window),
        counts_padding_(pool.counts_padding),
        pixels_(window[1].input * window[2].input),
        slice_size_(window[1].output * window[2].output),
        pitch_(whole_vectors(
            std::max(window[2].pad + window[2].input + lanes,
                     whole_vectors(window[2].output) * window[2].stride + window[2].kernel))) {
    for (Index y = 0; y < window[1].output; ++y) rows_.emplace_back(window[1], y);
    if (pool.function != "mean") return;
    areas_.reserve(slice_size_);
    for (const PoolSpan& y : rows_) {
      for (Index x = 0; x < window[2].output; ++x) {
        areas_.push_back(y.divisor(counts_padding_) *
                         PoolSpan(window[2], x).divisor(counts_padding_));
      }
    }
  }

  void run(const KernelArgs& args) const {
    const Index depths = window_[0].output;
    const Index slices = args.outputs[0].size() / slice_size_;
    // A task has enough slices to pay for its buffers.
    for_ranges(slices, ceil_div(pixels_, 4), args.num_threads, [&](Index first, Index last) {
      std::vector<Total> plane(std::max(pixels_, slice_size_) + lanes, start);
      std::vector<Total> rows(rows_.size() * pitch_, start);
      with_widest_vectors([&]<int>() {
        for (Index slice = first; slice < last; ++slice) {
          const PoolSpan z(window_[0], slice % depths);
          pool_depth(args.inputs[0].as<T>() + slice / depths * window_.input_size(), z,
                     plane.data());
          pool_height(plane.data(), rows.data());
          window_[2].stride == 1 ? pool_width<1>(rows.data(), plane.data())
                                 : pool_width<2>(rows.data(), plane.data());
          finish(plane.data(), z, args.outputs[0].as<T>() + slice * slice_size_);
        }
      });
    });
  }

 private:
  // Rows are short, so the loops over them take whole vectors, and the buffers have room for that.
  static constexpr Index lanes = 16;
  static constexpr Total start = IsMax ? -std::numeric_limits<Total>::infinity() : 0;

  static Index whole_vectors(Index count) { return ceil_div(count, lanes) * lanes; }

  static Total combine(Total total, Total x) {
    if constexpr (IsMax) return x > total || std::isnan(x) ? x : total;
    return total + x;
  }

  template <int Count, int Stride, class From>
  [[gnu::always_inline]] static void combine_few(const From* __restrict from, Index step,
                                                 Total* __restrict to, bool is_first) {
    // If the compiler unrolled this loop fully, it would not vectorize it.
#pragma GCC unroll 2
    for (Index i = 0; i < lanes; ++i) {
      Total total = is_first ? start : to[i];
#pragma GCC unroll 3
      for (int k = 0; k < Count; ++k) total = combine(total, from[k * step + i * Stride]);
      to[i] = total;
    }
  }

  // Combines `count` vectors that are `step` apart, and whose lanes are `Stride` apart.
  template <int Stride, class From>
  [[gnu::always_inline]] static void combine_vectors(const From* from, Index count, Index step,
                                                     Total* to) {
    if (count == 1) return combine_few<1, Stride>(from, step, to, true);
    if (count == 2) return combine_few<2, Stride>(from, step, to, true);
    combine_few<3, Stride>(from, step, to, true);
    for (Index k = 3; k < count; ++k) combine_few<1, Stride>(from + k * step, step, to, false);
  }

  [[gnu::always_inline]] void pool_depth(const T* volume, const PoolSpan& z, Total* plane) const {
    const Index pixels = pixels_;
    const T* const front = volume + z.begin * pixels;
    if (pixels >= lanes) {
      for (Index next = 0; next < pixels; next += lanes) {
        const Index i = std::min(next, pixels - lanes);  // The input has no room for an overrun.
        combine_vectors<1>(front + i, z.end - z.begin, pixels, plane + i);
      }
      return;
    }
    for (Index i = 0; i < pixels; ++i) {
      Total total = start;
      for (Index k = 0; k < z.end - z.begin; ++k) total = combine(total, front[k * pixels + i]);
      plane[i] = total;
    }
  }

  // Pools down the columns. Each row that it writes has room for the width's padding.
  [[gnu::always_inline]] void pool_height(const Total* plane, Total* rows) const {
    const Index width = window_[2].input;
    const Index pitch = pitch_;
    rows += window_[2].pad;
    for (const PoolSpan y : rows_) {
      for (Index x = 0; x < width; x += lanes) {
        combine_vectors<1>(plane + y.begin * width + x, y.end - y.begin, width, rows + x);
      }
      std::fill_n(rows + width, lanes, start);
      rows += pitch;
    }
  }

  template <int Stride>
  [[gnu::always_inline]] void pool_width(const Total* rows, Total* plane) const {
    const WindowAxis width = window_[2];
    const Index pitch = pitch_;
    for (Index y = window_[1].output; y > 0; --y, rows += pitch, plane += width.output) {
      for (Index x = 0; x < width.output; x += lanes) {
        combine_vectors<Stride>(rows + x * Stride, width.kernel, 1, plane + x);
      }
    }
  }

  [[gnu::always_inline]] void finish(const Total* plane, const PoolSpan& z, T* slice) const {
    const Index count = slice_size_;
    if (areas_.empty()) {
      for (Index i = 0; i < count; ++i) slice[i] = static_cast<T>(plane[i]);
      return;
    }
    const double depth = z.divisor(counts_padding_);
    const double* const areas = areas_.data();
    for (Index i = 0; i < count; ++i) slice[i] = static_cast<T>(plane[i] / (areas[i] * depth));
  }

  Window window_;
  bool counts_padding_;
  Index pixels_;  // Of one depth of the input.
  Index slice_size_;
  Index pitch_;
  std::vector<PoolSpan> rows_;
  std::vector<double> areas_;  // For a mean: each window's divisor within its slice.
};

bool has_empty_window(const WindowAxis& axis) {
  return PoolSpan(axis, 0).divisor(false) == 0 ||
         PoolSpan(axis, axis.output - 1).divisor(false) == 0;
}

}  // namespace

bool try_pooling_by_axis(const Pool& pool, const KernelArgs& args) {
  constexpr Index least_windows_in_row = 4;
  const Window window(args.inputs[0].shape(), args.outputs[0].shape(), pool.sliding);
  const WindowAxis& width = window[2];
  if (pool.power != 1 || args.outputs[0].size() == 0 || width.stride > 2 ||
      width.output < least_windows_in_row || width.kernel > width.input ||
      std::ranges::any_of(window, has_empty_window)) {
    return false;
  }
  dispatch_real(args.outputs[0].spec.dtype, [&]<class T>() {
    pool.function == "max" ? SlicePooling<T, true>(pool, window).run(args)
                           : SlicePooling<T, false>(pool, window).run(args);
  });
  return true;
}

}  // namespace parton::ops
