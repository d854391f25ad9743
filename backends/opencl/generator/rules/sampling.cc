#include "generator/rules/sampling.h"

namespace parton::opencl {
namespace {

bool stays_below(const Layout& layout, Index extent) {
  Index lowest = layout.offset;
  Index highest = layout.offset;
  for (const Layout::Axis& axis : layout.axes) {
    (axis.stride < 0 ? lowest : highest) += (axis.extent - 1) * axis.stride;
  }
  return lowest >= 0 && highest < extent;
}

}  // namespace

Sampling::Sampling(const Extents& domain, const Extents& shape,
                   const std::vector<AffineCoordinate>& coordinates) {
  const Extents strides = dense_strides(shape);
  // The axes without a divisor add up to one layout.
  Extents linear_strides(domain.size());
  Index linear_offset = 0;
  std::vector<Expr> divided;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto& [factors, offset, divisor] = coordinates[axis];
    const Layout layout = Layout::strided(domain, factors, offset);
    Expr coordinate = position(layout);
    if (divisor == 1) {
      for (std::size_t i = 0; i < domain.size(); ++i) {
        linear_strides[i] += factors[i] * strides[axis];
      }
      linear_offset += offset * strides[axis];
      if (stays_below(layout, shape[axis])) continue;
    } else {
      // The quotient of a negative dividend is wrong, but cannot pass both tests.
      const Expr dividend = coordinate;
      const auto [factor, shift] = reciprocal_of(divisor);
      coordinate = call("quotient", {dividend, literal(factor), literal(shift)});
      require(call("equal", {call("multiply", {coordinate, index_literal(divisor)}), dividend}));
      divided.push_back(call("multiply", {coordinate, index_literal(strides[axis])}));
    }
    require(call("is_index_below", {coordinate, index_literal(shape[axis])}));
  }
  index_ = position(Layout::strided(domain, linear_strides, linear_offset));
  for (const Expr& term : divided) index_ = call("add", {index_, term});
}

void Sampling::require(const Expr& condition) {
  is_inside_ = is_inside_ ? call("and", {is_inside_, condition}) : condition;
}

Expr Sampling::read(int buffer, DType dtype, const Expr& outside) const {
  const Expr element = load(buffer, dtype, index_, is_inside_);
  return is_inside_ && outside ? call("select", {is_inside_, element, outside}) : element;
}

}  // namespace parton::opencl
