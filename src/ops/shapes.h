// Making shapes from others, for shape rules and gradients.
#pragma once

#include "ops/common.h"

namespace parton::ops {

Shape joined(Shape first, const Shape& second);
/// With `replacement` in place of one axis.
Shape with_axis_replaced(const Shape& shape, int axis, const Shape& replacement);
/// With a new axis, whose position `axis` is counted in the result.
Shape with_axis_inserted(const Shape& shape, int axis, Index extent);
/// Classic operators have no scalars.
inline Shape at_least_1d(const Shape& shape) { return shape.rank() == 0 ? Shape{1} : shape; }
/// An entry of a tuple attribute as an index from 0. Throws unless `shape` has that axis.
int axis_in(const Shape& shape, Index axis);
/// 1 for each axis of `shape` that is listed, and 0 for the others. Throws for a repeated one.
Shape listed_axes(const Shape& shape, const Shape& axes);

}  // namespace parton::ops
