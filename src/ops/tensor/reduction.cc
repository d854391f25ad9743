#include "ops/tensor/reduction.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace parton::ops {
namespace {

// Sums and products accumulate in the widest type of their kind.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;

// Neighbouring outputs accumulate together, so that a reduction over outer axes still reads memory
// in order.
template <class T, class Combine>
void accumulate(const TensorView& input, const ReducedAxes& axes, const TensorView& output,
                int threads, Accumulator<T> start, Reducer reducer, const Combine& combine) {
  const Shape strides = row_major_strides(input.shape());
  const StridedLoop outputs(axes.kept, {strides, row_major_strides(axes.kept)});
  const StridedLoop terms(axes.terms, {strides});
  const auto finish = [&](Accumulator<T> total) {
    if (reducer == Reducer::root_of_squares) return static_cast<T>(std::sqrt(total));
    return static_cast<T>(reducer == Reducer::mean ? total / terms.size() : total);
  };

  constexpr Index block = 64;
  const auto reduce_block = [&](const T* x, Index step, T* y, Index count) {
    std::array<Accumulator<T>, block> totals;
    std::fill_n(totals.begin(), count, start);
    terms.walk(0, terms.size(), [&](const Row& row) {
      for (Index term = 0; term < row.count; ++term) {
        const T* const values = x + row.offset[0] + term * row.step[0];
        for (Index i = 0; i < count; ++i) totals[i] = combine(totals[i], values[i * step]);
      }
    });
    for (Index i = 0; i < count; ++i) y[i] = finish(totals[i]);
  };
  const auto reduce_row = [&](const Row& row) {
    const Index together = row.step[0] == 1 ? block : 4;
    for (Index i = 0; i < row.count; i += together) {
      reduce_block(input.as<T>() + row.offset[0] + i * row.step[0], row.step[0],
                   output.as<T>() + row.offset[1] + i, std::min(together, row.count - i));
    }
  };
  // A task has a whole block of outputs only where those are neighbours in the input.
  int innermost = input.shape().rank() - 1;
  while (innermost > 0 && input.shape()[innermost] == 1) --innermost;
  const bool reduces_innermost = innermost >= 0 && axes.terms[innermost] != 1;
  for_ranges(outputs.size(), std::min<Index>(terms.size(), reduces_innermost ? 4096 : 256), threads,
             [&](Index first, Index last) { outputs.walk(first, last, reduce_row); });
}

// One running sum would make each addition wait for the last. A trainer that clips takes this of
// every gradient in every step.
template <class T>
T norm_of_all(const T* x, Index count) {
  constexpr Index lanes = 8;
  std::array<double, lanes> sums{};
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
#pragma GCC unroll 8
    for (Index lane = 0; lane < lanes; ++lane) sums[lane] += double{x[i + lane]} * x[i + lane];
  }
  for (; i < count; ++i) sums[0] += double{x[i]} * x[i];
  return static_cast<T>(std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)));
}

template <class T>
void reduce_as(Reducer reducer, const TensorView& x, const ReducedAxes& axes, const TensorView& y,
               int threads) {
  using A = Accumulator<T>;
  using Limits = std::numeric_limits<A>;
  constexpr A highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr A lowest = Limits::has_infinity ? -highest : Limits::lowest();
  const auto run = [&](A start, const auto& combine) {
    accumulate<T>(x, axes, y, threads, start, reducer, combine);
  };
  if (reducer == Reducer::max) {
    return run(lowest, [](A a, A b) { return a >= b || std::isnan(a) ? a : b; });
  }
  if (reducer == Reducer::min) {
    return run(highest, [](A a, A b) { return a <= b || std::isnan(a) ? a : b; });
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (reducer == Reducer::root_of_squares && y.size() == 1) {
      *y.as<T>() = norm_of_all(x.as<T>(), x.size());
      return;
    }
    switch (reducer) {
      case Reducer::nansum: return run(0, [](A a, A b) { return std::isnan(b) ? a : a + b; });
      case Reducer::nanprod: return run(1, [](A a, A b) { return std::isnan(b) ? a : a * b; });
      case Reducer::sum_of_sizes: return run(0, [](A a, A b) { return a + std::abs(b); });
      case Reducer::root_of_squares: return run(0, [](A a, A b) { return a + b * b; });
      default: break;
    }
  }
  if (reducer == Reducer::prod) return run(1, [](A a, A b) { return a * b; });
  run(0, [](A a, A b) { return a + b; });
}

}  // namespace

ReducedAxes::ReducedAxes(const Shape& input, const std::optional<Shape>& listed, bool exclude)
    : kept(input), terms(input) {
  const Shape marks = listed_axes(input, listed.value_or(Shape()));
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool reduced = !listed || (marks[axis] != 0) != exclude;
    (reduced ? kept : terms)[axis] = 1;
    if (!reduced) dropped.push_back(input[axis]);
  }
}

Shape ReducedAxes::listed() const {
  Shape axes;
  for (int axis = 0; axis < terms.rank(); ++axis) {
    if (terms[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

void reduce(Reducer reducer, const TensorView& x, const ReducedAxes& axes, const TensorView& y,
            int threads) {
  if (x.spec.dtype == DType::int64) return reduce_as<Index>(reducer, x, axes, y, threads);
  dispatch_real(x.spec.dtype, [&]<class T>() { reduce_as<T>(reducer, x, axes, y, threads); });
}

}  // namespace parton::ops
