// The kernel that all reductions share.
#pragma once

#include "ops/tensor/moving.h"

namespace parton::ops {

enum class Reducer { sum, mean, prod, max, min, nansum, nanprod, sum_of_sizes, root_of_squares };

/// The axes that an operator reduces, of an input of one shape.
struct ReducedAxes {
  /// With no list, all of them. `exclude` lists the others instead.
  ReducedAxes(const Shape& input, const std::optional<Shape>& listed, bool exclude = false);

  Shape result(bool keepdims) const { return keepdims ? kept : dropped; }
  /// The reduced axes, but for those of extent 1.
  Shape listed() const;

  Shape kept;     ///< The input's shape, with 1 for each reduced axis.
  Shape terms;    ///< The same, with 1 for each of the others.
  Shape dropped;  ///< The extents of the others.
};

/// `x` and `y` have one type: float32, float64 or, for the first five reducers, int64.
void reduce(Reducer reducer, const TensorView& x, const ReducedAxes& axes, const TensorView& y,
            int threads);

/// The type in which a lowering accumulates elements of type `x` for a result of type `y`.
inline DType accumulating_type(DType x, DType y) {
  return is_floating(y) || (x == y && y != DType::boolean) ? y : DType::int64;
}

}  // namespace parton::ops
