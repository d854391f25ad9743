// Generators for the elementwise core operators and casts.
#include <cmath>

#include "testing/generators/core_table.h"
#include "testing/generators/operands.h"

namespace parton::testing::core_cases {
namespace {

Term second_operand(CaseBuilder& b, const Term& x) {
  if (b.chance(20)) return literal(b, b.draw({}, -1, 1, x.dtype()));
  return b.operand(broadcast_partner(b, x.shape()), x.dtype());
}

Terms plain(CaseBuilder& b, Op op, const Term& x) { return b.apply_all(op, {x}); }

Terms pairwise(CaseBuilder& b, Op op, const Term& x) {
  const Term other = second_operand(b, x);
  return b.chance(50) ? b.apply_all(op, {x, other}) : b.apply_all(op, {other, x});
}

Terms division(CaseBuilder& b, Op op, const Term& x) {
  const Shape shape = broadcast_partner(b, x.shape());
  const double low = b.pick({-1.5, 0.25});
  return b.apply_all(op, {x, b.input_or_weight(b.draw(shape, low, low + 1.25, x.dtype()))});
}

// Backends like to treat the usual exponents apart.
Terms power(CaseBuilder& b, Op op, const Term& x) {
  if (b.chance(50)) return b.apply_all(op, {x, second_operand(b, x)});
  const double exponent = b.pick({2.0, 3.0, 0.5, -0.5, -1.0, 0.0});
  return b.apply_all(op, {x, literal(b, b.draw({}, exponent, exponent, x.dtype()))});
}

Terms select(CaseBuilder& b, Op op, const Term& x) {
  const Term condition = b.operand(broadcast_partner(b, x.shape()), DType::boolean);
  const Term other = second_operand(b, x);
  return b.chance(50) ? b.apply_all(op, {condition, x, other})
                      : b.apply_all(op, {condition, other, x});
}

}  // namespace

void Table::add_elementwise() {
  add({"negate", "abs"}, {generator(plain, 0, 1), numbers, exact, special});
  add({"floor"}, {generator(plain, 0, 0), floats, exact, special});
  add({"exp", "sin", "cos", "tanh", "erf", "sigmoid"},
      {generator(plain, 0, 1), floats, each_element, special});
  add({"gelu"}, {generator(plain, 0, 2), floats, each_element, joined(finite, {NAN})});
  add({"gelu_slope"}, {generator(plain, 0, 0), floats, sums, joined(finite, {NAN})});
  add({"sqrt", "log"}, {{"", plain, 0, 4, true}, floats, each_element, special, 0.1, 2});
  add({"expm1", "log1p"}, {generator(plain, 0, 0), floats, each_element, special, -0.9, 2});
  add({"expm1", "log1p"},
      {generator(plain, 0, 0), {float32}, each_element, {}, -1e-6, 1e-6, "-near-0"});
  add({"add", "subtract", "multiply"}, {generator(pairwise, 0, 5), numbers, each_element, special});
  add({"divide"}, {generator(division, 0, 1), numbers, each_element, special});
  add({"remainder"}, {generator(division, 0, 0), numbers, each_element, special});
  add({"maximum", "minimum"}, {generator(pairwise, 0, 3), numbers, exact, special});
  add({"power"}, {generator(power, 0, 0), floats, each_element, special, 0.1, 2});
  add({"atan2"}, {generator(pairwise, 0, 0), floats, each_element, special});
  add({"and", "or", "xor"},
      {generator(pairwise, 0, 0), joined(integers, {boolean}), exact, special});
  add({"equal", "not_equal", "less", "less_equal"},
      {generator(pairwise, 0, 0), any, exact, special});
  add({"select"}, {generator(select, 0, 2), any, exact, special});
}

void Table::add_casts() {
  const Values beyond_limits = joined(special, {300, -300, 1e10, -1e30});
  for (const DType target : any) {
    const auto cast = [target](CaseBuilder& b, Op op, const Term& x) {
      return b.apply_all(op, {x}, {{"dtype", target}});
    };
    Types sources = any;
    std::erase(sources, target);
    add({"cast"}, {generator(cast, 0, 0), sources, exact, beyond_limits, -100, 100,
                   "-to-" + to_string(target)});
  }
}

}  // namespace parton::testing::core_cases
