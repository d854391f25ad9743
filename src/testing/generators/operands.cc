#include "testing/generators/operands.h"

#include <cmath>

#include "tensor/lowering/node_lowering.h"
#include "tensor/values/tensor_impl.h"

namespace parton::testing::core_cases {

std::int64_t extent_beside(CaseBuilder& b, const Term& x) {
  return x.shape().num_elements() > 20'000 ? b.pick({1, 2, 3}) : b.pick({1, 3, 8, 16, 17, 35});
}

Term literal(CaseBuilder& b, const Tensor& elements) {
  return b.apply("core.constant", {}, constant_attrs(elements));
}

Shape broadcast_partner(CaseBuilder& b, Shape shape) {
  if (b.chance(40)) return shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (b.chance(40)) shape[axis] = shape[axis] == 1 ? 3 : 1;
  }
  return b.chance(40) ? shape.slice(static_cast<int>(b.integer(0, shape.rank()))) : shape;
}

Shape tuple_of(CaseBuilder& b, int rank, std::initializer_list<int> choices) {
  Shape tuple;
  for (int axis = 0; axis < rank; ++axis) tuple.push_back(b.pick(choices));
  return tuple;
}

Term factor(CaseBuilder& b, const Shape& shape, std::int64_t terms, DType dtype) {
  const double scale = std::sqrt(3.0 / static_cast<double>(terms));
  return b.input_or_weight(b.draw(shape, -scale, scale, dtype));
}

Term codes(CaseBuilder& b, const Shape& shape, DType dtype) {
  const Tensor bytes = converted(b.draw(shape, 0, 256), dtype);
  return b.chance(80) ? b.weight(bytes) : b.input(bytes);
}

Term scales(CaseBuilder& b, const Shape& shape, DType dtype) {
  return b.weight(b.draw(shape, 1e-4, 1e-2, dtype));
}

}  // namespace parton::testing::core_cases
