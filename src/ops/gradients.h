// What gradients share. They may read shapes freely: a backward graph is derived for one set.
#pragma once

#include <parton/ops.h>

#include "ops/shapes.h"
#include "tensor/dispatch/conversion.h"

namespace parton::ops {

/// Keeps the lambdas in tables of derivatives to a line each.
using In = const Tensor&;

inline bool is_empty(const Tensor& x) { return x.shape().num_elements() == 0; }

/// A reshape that takes its extents literally, 0 and rank 0 included.
inline Tensor as_shape(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : invoke("_np_reshape", {x}, {{"newshape", shape}})[0];
}

/// Sums `x` down to `shape`, from which it could have been broadcast.
inline Tensor sum_to(const Tensor& x, const Shape& shape) {
  const Shape full = x.shape();
  Shape axes;
  for (int axis = -full.rank(); axis < 0; ++axis) {
    if (full[axis] != 1 && (axis < -shape.rank() || shape[axis] == 1)) axes.push_back(axis);
  }
  return as_shape(axes.rank() == 0 ? x : sum(x, axes, true), shape);
}

/// The shape of a vector that broadcasts along `axis` of `shape`.
inline Shape along(const Shape& shape, int axis) {
  Shape result = Shape::filled(shape.rank(), 1);
  result[axis] = shape[axis];
  return result;
}

/// The gradient for a vector that was broadcast along `axis` of `x`.
inline Tensor sum_along(const Tensor& x, int axis) {
  return as_shape(sum_to(x, along(x.shape(), axis)), {x.shape()[axis]});
}

/// `x` with zeros around it, so that it starts at `begin` on an axis of `extent`.
inline Tensor pad_axis(const Tensor& x, int axis, Index begin, Index extent) {
  Tensors parts;
  Shape margin = x.shape();
  const Index rest = extent - begin - margin[axis];
  if ((margin[axis] = begin) > 0) parts.push_back(zeros(margin, x.dtype()));
  parts.push_back(x);
  if ((margin[axis] = rest) > 0) parts.push_back(zeros(margin, x.dtype()));
  return parts.size() == 1 ? x : concat(parts, axis);
}

/// An operator whose outputs do not vary smoothly with its inputs.
struct PiecewiseConstant : Operator {
  Tensors gradient(const GradientArgs& /*args*/) const final { return {}; }
};

}  // namespace parton::ops
