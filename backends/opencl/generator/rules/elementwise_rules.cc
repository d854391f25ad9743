#include "generator/rules/rules.h"

namespace parton::opencl {
namespace {

Expr apply_elementwise(const Application& a, std::string_view function) {
  std::vector<Expr> operands(a.inputs.size());
  for (int i = 0; i < std::ssize(operands); ++i) operands[i] = a.broadcast(i, a.result_shape());
  // A product is exact where pow() may be off by 16 units in the last place, and is much faster.
  if (function == "power" && operands[1]->scalar == Scalar::of(2.0F)) {
    return call("multiply", {operands[0], operands[0]});
  }
  return call(function, std::move(operands));
}

Expr element_numbers(const Application& a) {
  return cast(position(Layout::dense(product_of(a.result_shape()))), DType::int64);
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  for (const char* name :
       {"negate", "abs",       "floor",   "sqrt",    "exp",        "log",    "expm1",    "log1p",
        "sin",    "cos",       "tanh",    "erf",     "sigmoid",    "gelu",   "add",      "subtract",
        "divide", "remainder", "maximum", "minimum", "power",      "atan2",  "multiply", "and",
        "or",     "xor",       "equal",   "less",    "less_equal", "select", "not_equal"}) {
    rules[std::string("core.") + name] = [name](const Application& a) {
      return apply_elementwise(a, name);
    };
  }
  rules["core.cast"] = [](const Application& a) {
    return cast(a.inputs[0], a.node.output_specs()[0].dtype);
  };
  rules["core.range"] = element_numbers;
  rules["core.random_bits"] = [](const Application& a) {
    return call("split_mix", {a.broadcast(0, a.result_shape()), element_numbers(a)});
  };
}

}  // namespace parton::opencl
