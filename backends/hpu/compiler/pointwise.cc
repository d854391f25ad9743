#include "compiler/pointwise.h"

#include <algorithm>
#include <cmath>

#include "compiler/rules.h"

namespace parton::hpu {
namespace {

enum class Form { tensors, swapped, scalar, scalar_first };

struct Spelling {
  Function function;
  const char* name;
  Form form;
  std::vector<std::string_view> ops;
};

const std::vector<Spelling>& spellings() {
  constexpr Form tensors = Form::tensors;
  static const std::vector<Spelling> all{
      {F::add, "add", tensors, {"elemwise_add", "broadcast_add", "_npi_add"}},
      {F::subtract, "subtract", tensors, {"elemwise_sub", "broadcast_sub", "_npi_subtract"}},
      {F::multiply, "multiply", tensors, {"elemwise_mul", "broadcast_mul", "_npi_multiply"}},
      {F::divide, "divide", tensors, {"elemwise_div", "broadcast_div", "_npi_true_divide"}},
      {F::maximum, "maximum", tensors, {"_maximum", "broadcast_maximum"}},
      {F::minimum, "minimum", tensors, {"_minimum", "broadcast_minimum"}},
      {F::add, "shift", Form::scalar, {"_plus_scalar", "_npi_add_scalar"}},
      {F::subtract, "shift", Form::scalar, {"_minus_scalar", "_npi_subtract_scalar"}},
      {F::multiply, "scale", Form::scalar, {"_mul_scalar", "_npi_multiply_scalar"}},
      {F::divide, "scale", Form::scalar, {"_div_scalar", "_npi_true_divide_scalar"}},
      {F::maximum, "maximum", Form::scalar, {"_maximum_scalar"}},
      {F::minimum, "minimum", Form::scalar, {"_minimum_scalar"}},
      {F::subtract, "subtract", Form::scalar_first, {"_rminus_scalar", "_npi_rsubtract_scalar"}},
      {F::divide, "divide", Form::scalar_first, {"_rdiv_scalar", "_npi_rtrue_divide_scalar"}},
      {F::greater, "compare", tensors, {"_greater", "broadcast_greater"}},
      {F::greater_equal, "compare", tensors, {"_greater_equal", "broadcast_greater_equal"}},
      {F::equal, "compare", tensors, {"_equal", "broadcast_equal"}},
      {F::greater, "compare", Form::swapped, {"_lesser", "broadcast_lesser"}},
      {F::greater_equal, "compare", Form::swapped, {"_lesser_equal", "broadcast_lesser_equal"}},
      {F::greater, "compare", Form::scalar, {"_greater_scalar"}},
      {F::greater_equal, "compare", Form::scalar, {"_greater_equal_scalar"}},
      {F::equal, "compare", Form::scalar, {"_equal_scalar"}},
      {F::greater, "compare", Form::scalar_first, {"_lesser_scalar"}},
      {F::greater_equal, "compare", Form::scalar_first, {"_lesser_equal_scalar"}},
      {F::negate, "negate", tensors, {"negative", "_npi_negative"}},
      {F::floor, "floor", tensors, {"floor"}},
      {F::abs, "abs", tensors, {"abs"}},
      {F::square, "square", tensors, {"square", "_npi_square"}},
      {F::sqrt, "sqrt", tensors, {"sqrt", "_npi_sqrt"}},
      {F::rsqrt, "rsqrt", tensors, {"rsqrt"}},
      {F::reciprocal, "reciprocal", tensors, {"reciprocal", "_npi_reciprocal"}},
      {F::exp, "exp", tensors, {"exp", "_npi_exp"}},
      {F::log, "log", tensors, {"log", "_npi_log"}},
      {F::sigmoid, "sigmoid", tensors, {"sigmoid", "_npx_sigmoid"}},
      {F::tanh, "tanh", tensors, {"tanh", "_npi_tanh"}},
      {F::gelu, "gelu", tensors, {"gelu"}},
      {F::leaky_relu, "prelu", tensors, {"prelu"}}};
  return all;
}

// A smaller operand is stored, since the chain would compute it again for each element it meets.
Expression operand(Lowering& lowering, Value value, const Shape& shape) {
  return lowering.shape_of(value) == shape ? lowering.expression(value) : lowering.view(value);
}

void lower_pointwise(Lowering& lowering, const Node& node) {
  const Pointwise pointwise = as_pointwise(node).value_or(Pointwise{F::identity, ""});
  const Shape& shape = node.output_specs()[0].shape;
  std::vector<Expression> arguments{operand(lowering, node.inputs()[0], shape)};
  if (node.inputs().size() > 1) {
    const Value second = node.inputs()[1];
    arguments.push_back(pointwise.function == F::leaky_relu
                            ? along_axis(lowering.view(second), shape, shape.rank() > 1 ? 1 : 0)
                            : operand(lowering, second, shape));
  }
  for (const float scalar : pointwise.scalars) {
    arguments.emplace_back(lowering.program().add_constant(scalar));
  }
  if (pointwise.reversed) std::swap(arguments[0], arguments[1]);
  lowering.define({node.index()}, {pointwise.function, std::move(arguments), pointwise.name});
}

void lower_add_n(Lowering& lowering, const Node& node) {
  const Value result{node.index()};
  Expression total = lowering.expression(node.inputs()[0]);
  for (std::size_t i = 1; i < node.inputs().size(); ++i) {
    Expression term = lowering.expression(node.inputs()[i]);
    if (total.size() + term.size() >= max_expression_size) {
      const View partial = lowering.program().add_temporary(
          lowering.shape_of(result), row_major(lowering.shape_of(result).rank()));
      add_elementwise(lowering.program(), total, partial);
      total = partial;
    }
    total = Expression(F::add, {total, std::move(term)}, "add");
  }
  lowering.define(result, std::move(total));
}

}  // namespace

std::optional<Pointwise> as_pointwise(const Node& node) {
  const Options& attrs = node.attrs();
  const bool has_kinds = node.op() == "Activation" || node.op() == "LeakyReLU";
  const std::string op = has_kinds ? attrs.get<std::string>("act_type") : node.op();
  if (op == "relu" || op == "_npx_relu") return Pointwise{F::clamp, "relu", {0, INFINITY}};
  if (op == "leaky") return Pointwise{F::leaky_relu, "leaky relu", {attrs.get<float>("slope")}};
  if (op == "clip") {
    const std::vector bounds{attrs.get<float>("a_min"), attrs.get<float>("a_max")};
    return bounds[0] <= bounds[1] ? std::optional(Pointwise{F::clamp, "clip", bounds})
                                  : std::nullopt;
  }
  if (op == "_power_scalar" || op == "_npi_power_scalar") {
    return attrs.get<double>("scalar") == 2 ? std::optional(Pointwise{F::square, "square"})
                                            : std::nullopt;
  }
  for (const Spelling& spelling : spellings()) {
    if (std::ranges::count(spelling.ops, op) == 0) continue;
    if (spelling.form == Form::tensors || spelling.form == Form::swapped) {
      return Pointwise{spelling.function, spelling.name, {}, spelling.form == Form::swapped};
    }
    return Pointwise{spelling.function,
                     spelling.name,
                     {attrs.get<float>("scalar")},
                     spelling.form == Form::scalar_first};
  }
  return std::nullopt;
}

void add_pointwise_rules(Rules& rules) {
  const Rule pointwise{lower_pointwise, [](const Node& node) -> Objection {
                         if (as_pointwise(node)) return std::nullopt;
                         return "hpu has no kernel for it with " + to_string(node.attrs());
                       }};
  for (const Spelling& spelling : spellings()) {
    for (const std::string_view op : spelling.ops) {
      if (op != "gelu" && op != "prelu") rules.emplace(op, pointwise);  // Those are act_types only.
    }
  }
  for (const char* op : {"Activation", "LeakyReLU", "relu", "_npx_relu", "clip", "_power_scalar",
                         "_npi_power_scalar"}) {
    rules.emplace(op, pointwise);
  }
  rules["add_n"] = {lower_add_n};
}

}  // namespace parton::hpu
