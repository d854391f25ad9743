// Generators for the core matrix product and attention.
#include <cmath>

#include "testing/generators/core_table.h"
#include "testing/generators/operands.h"

namespace parton::testing::core_cases {
namespace {

Terms matmul(CaseBuilder& b, Op op, const Term& x) {
  const bool x_is_left = b.chance(70);
  const std::int64_t depth = x.shape()[x_is_left ? -1 : -2];
  const std::int64_t width = extent_beside(b, x);
  Shape shape = broadcast_partner(b, x.shape().slice(0, x.shape().rank() - 2));
  shape.push_back(x_is_left ? depth : width);
  shape.push_back(x_is_left ? width : depth);
  const Term other = factor(b, shape, depth, x.dtype());
  return b.apply_all(op, x_is_left ? Terms{x, other} : Terms{other, x});
}

Terms attend(CaseBuilder& b, Op op, const Term& x) {
  const Shape q = x.shape();
  const bool causal = b.chance(60);
  const bool has_mask = b.chance(40);
  const bool has_bias = b.chance(30);
  const bool has_past = b.chance(40);
  const double dropout = b.chance(25) ? 0.25 : 0;
  const std::int64_t groups = b.chance(50) ? q[1] : 1;
  const std::int64_t keys = causal ? q[2] + b.pick({0, 0, 2}) : extent_beside(b, x);
  const std::int64_t capacity = has_past ? extent_beside(b, x) : 0;
  const std::int64_t features = b.chance(60) ? q[3] : extent_beside(b, x);
  const auto tokens = [&](std::int64_t count, std::int64_t width) {
    return b.input(b.draw({q[0], groups, count, width}, -1, 1, x.dtype()));
  };
  const auto table = [&](DType dtype) {
    Shape shape{q[0], q[1], q[2], capacity + keys};
    for (int axis = 0; axis < 3; ++axis) shape[axis] = b.chance(50) ? shape[axis] : 1;
    return b.input_or_weight(b.draw(shape, -1, 1, dtype));
  };
  const auto number = [&](std::int64_t value) {
    return b.input(Tensor::from(std::vector{value}, {1}));
  };
  Terms inputs{x, tokens(keys, q[3]), tokens(keys, features)};
  if (has_mask) inputs.push_back(table(DType::boolean));
  if (has_bias) inputs.push_back(table(x.dtype()));
  if (has_past) {
    inputs.insert(inputs.end(), {tokens(capacity, q[3]), tokens(capacity, features),
                                 number(b.integer(-1, capacity + 1))});
  }
  if (dropout > 0) inputs.push_back(number(b.integer(0, 1000)));
  if (op != "core.attention") inputs.push_back(b.operand({q[0], q[1], q[2], features}, x.dtype()));
  return b.apply_all(op, inputs,
                     {{"scale", 1 / std::sqrt(static_cast<double>(q[3]))},
                      {"causal", causal},
                      {"window", causal ? b.pick({0, 0, 1, 4}) : 0},
                      {"fill", b.pick({-1e18, -3.0})},
                      {"dropout", dropout},
                      {"has_mask", has_mask},
                      {"has_bias", has_bias},
                      {"has_past", has_past}});
}

}  // namespace

void Table::add_products() {
  add({"matmul"}, {generator(matmul, 2, 8), floats, sums});
  add({"attention", "attention_gradient"}, {{"", attend, 4, 4, false, 0}, floats, sums});
}

}  // namespace parton::testing::core_cases
