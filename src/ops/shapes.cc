#include "ops/shapes.h"

namespace parton::ops {

Shape joined(Shape first, const Shape& second) {
  for (const Index extent : second) first.push_back(extent);
  return first;
}

Shape with_axis_replaced(const Shape& shape, int axis, const Shape& replacement) {
  const int position = shape.index_of(axis);
  return joined(joined(shape.slice(0, position), replacement), shape.slice(position + 1));
}

Shape with_axis_inserted(const Shape& shape, int axis, Index extent) {
  const int position = Shape::filled(shape.rank() + 1, 1).index_of(axis);
  return joined(joined(shape.slice(0, position), {extent}), shape.slice(position));
}

int axis_in(const Shape& shape, Index axis) {
  require(axis >= -shape.rank() && axis < shape.rank(), "a shape of {} has no axis {}", shape,
          axis);
  return shape.index_of(static_cast<int>(axis));
}

Shape listed_axes(const Shape& shape, const Shape& axes) {
  Shape listed = Shape::filled(shape.rank(), 0);
  for (const Index axis : axes) {
    require(listed[axis_in(shape, axis)]++ == 0, "axes {} must be distinct", axes);
  }
  return listed;
}

}  // namespace parton::ops
