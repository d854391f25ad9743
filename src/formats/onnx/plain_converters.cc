// The nodes that are one of MXNet's operators whatever their shapes: arithmetic and movement.
#include <algorithm>
#include <cmath>

#include <parton/ops.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/conversion.h"

namespace parton::onnx {
namespace {

using Converted = std::optional<Operands>;

Converter renamed(const char* op, const Options& attrs = {}) {
  return [=](Conversion& node) { return Operands{node.builder.apply(op, node.inputs, attrs)}; };
}

std::optional<double> float_scalar(const Operand& operand) {
  const std::optional<double> number = literal_number(operand);
  return number && operand->is_float && operand->constant.shape().rank() == 0 ? number
                                                                              : std::nullopt;
}

Converter arithmetic(const char* op, const char* with_scalar, const char* scalar_first) {
  return [=](Conversion& node) -> Operands {
    for (std::size_t side = node.inputs.size() == 2 ? 2 : 0; side-- > 0;) {
      if (const std::optional<double> scalar = float_scalar(node.inputs[side])) {
        return {node.builder.apply(side == 1 ? with_scalar : scalar_first, {node.input(1 - side)},
                                   {{"scalar", *scalar}})};
      }
    }
    return {node.builder.apply(op, node.inputs)};
  };
}

// A vector that is added to a product is its bias, even if it has one element.
Converted convert_add(Conversion& node) {
  for (std::size_t side = 0; side < 2; ++side) {
    const Operand& other = node.input(1 - side);
    if (node.builder.producer_of(node.input(side)) == "_npi_matmul" && other->is_constant() &&
        other->constant.shape().rank() == 1) {
      node.inputs[1 - side] = node.builder.as_weight(other);
    }
  }
  return arithmetic("broadcast_add", "_plus_scalar", "_plus_scalar")(node);
}

// Products are faster.
Converted convert_pow(Conversion& node) {
  const Operand& power = node.input(1);
  if (!power->is_constant() || power->constant.shape().rank() != 0) return std::nullopt;
  const double exponent = literal_number(power).value_or(0);
  if ((exponent != 2 && exponent != 3) || node.inputs.size() != 2) return std::nullopt;
  const Operand squared = node.builder.apply("square", {node.input(0)});
  return {
      {exponent == 2 ? squared : node.builder.apply("broadcast_mul", {squared, node.input(0)})}};
}

Converter variadic(const char* op) {
  return [=](Conversion& node) -> Operands {
    Operand result = node.input(0);
    for (std::size_t i = 1; i < node.inputs.size(); ++i) {
      result = node.builder.apply(op, {result, node.input(i)});
    }
    return {result};
  };
}

// More terms could overflow 16 bits on the way.
Converted convert_sum(Conversion& node) {
  return node.inputs.size() == 2 ? renamed("broadcast_add")(node) : std::nullopt;
}

Converter leaky(const char* kind, float usual_alpha) {
  return [=](Conversion& node) -> Operands {
    return {node.builder.apply("LeakyReLU", node.inputs,
                               {{"act_type", kind}, {"slope", node.get("alpha", usual_alpha)}})};
  };
}

Converted convert_gelu(Conversion& node) {
  const auto form = node.get<std::string>("approximate", "none");
  require(form == "none" || form == "tanh", "not supported: approximate='{}'", form);
  return renamed("LeakyReLU", {{"act_type", form == "none" ? "gelu" : "gelu_tanh"}})(node);
}

Converted convert_hard_sigmoid(Conversion& node) {
  return renamed("hard_sigmoid",
                 {{"alpha", node.get("alpha", 0.2F)}, {"beta", node.get("beta", 0.5F)}})(node);
}

Converted convert_clip(Conversion& node) {
  const auto bound = [&](std::size_t position, const char* key) -> std::optional<float> {
    const Operand given = node.optional_input(position);
    if (!given) return node.get<std::optional<float>>(key, {});
    const bool is_exact = float_scalar(given) && given->constant.dtype() == DType::float32;
    return is_exact ? std::optional(given->constant.item<float>()) : std::nullopt;
  };
  const std::optional<float> low = bound(1, "min");
  const std::optional<float> high = bound(2, "max");
  if (!low || !high || !(*low <= *high)) return std::nullopt;
  return {{node.builder.apply("clip", {node.input(0)}, {{"a_min", *low}, {"a_max", *high}})}};
}

// Those two attributes are for 8-bit floats alone.
Converted convert_cast(Conversion& node) {
  node.note("saturate");
  node.note("round_mode");
  const auto code = node.get<Index>("to");
  const std::optional<DType> dtype = dtype_of_code(code);
  require(dtype.has_value(), "not supported: the type {}", name_of_type(code));
  return renamed("Cast", {{"dtype", dtype}})(node);
}

Converted convert_constant(Conversion& node) {
  require(node.unread.size() == 1, "it must have one attribute");
  const std::string key = *node.unread.begin();
  const auto listed = [&]<class T>(std::optional<T> (*parse)(std::string_view)) {
    const auto text = node.get<std::string>(key);
    std::vector<T> numbers;
    for (const std::string_view item : tuple_items(text)) {
      require(parse(item).has_value(), "'{}' holds '{}'", key, item);
      numbers.push_back(parse(item).value_or(0));
    }
    return Tensor::from(numbers, key.ends_with('s') ? Shape{std::ssize(numbers)} : Shape{});
  };
  if (key == "value_int" || key == "value_ints") return {{constant_operand(listed(parse_integer))}};
  if (key == "value_float" || key == "value_floats") {
    return {{constant_operand(cast(listed(parse_real), DType::float32))}};
  }
  if (node.tensors.empty() || (key != "value" && key != "sparse_value")) return std::nullopt;
  node.note(key);
  return {{node.tensors.at(key)}};
}

Converted convert_constant_of_shape(Conversion& node) {
  const auto given = node.tensors.find("value");
  if (given != node.tensors.end()) node.note("value");
  return node.builder.apply_defined(
      "ConstantOfShape",
      {node.input(0), given != node.tensors.end() ? given->second : constant_operand(zeros({1}))});
}

// Exporters store equal parameters once, and name the others with this operator.
Converted convert_identity(Conversion& node) {
  const Operand& x = node.input(0);
  if (x->name.empty()) return {{x}};
  return {{constant_operand(x->constant, std::string(node.output_name))}};
}

Converted convert_shape(Conversion& node) {
  const Operand shape = node.builder.apply("shape_array", node.inputs);
  if (node.unread.empty()) return {{shape}};
  return node.builder.apply_defined(
      "Slice", {shape},
      {{"starts", node.get<Index>("start", 0)}, {"ends", node.get<Index>("end", Shape::max_rank)}});
}

Converted convert_size(Conversion& node) {
  return node.builder.apply_defined("ReduceProd", {node.builder.apply("shape_array", node.inputs)},
                                    {{"keepdims", 0}});
}

Converted convert_reshape(Conversion& node) {
  const Operand target = node.optional_input(1);
  if (!target || target->kind != FileValue::Kind::literal || target->is_float) return std::nullopt;
  const Integers extents = target->constant.to_vector<Index>();
  const Index least = node.get<Index>("allowzero", 0) != 0 && std::ranges::count(extents, 0) > 0
                          ? std::numeric_limits<Index>::max()
                          : -1;
  if (extents.empty() || *std::ranges::min_element(extents) < least) return std::nullopt;
  return {{node.builder.apply("Reshape", {node.input(0)}, {{"shape", Shape(extents)}})}};
}

Converted convert_flatten(Conversion& node) {
  return node.get("axis", 1) == 1 ? renamed("Flatten")(node) : std::nullopt;
}

Converted convert_transpose(Conversion& node) {
  return renamed("transpose", {{"axes", node.get("perm", Shape())}})(node);
}

Converted convert_concat(Conversion& node) {
  return renamed("Concat",
                 {{"dim", node.get<int>("axis")}, {"num_args", node.inputs.size()}})(node);
}

Converted convert_einsum(Conversion& node) {
  return renamed("_npi_einsum", {{"subscripts", node.get<std::string>("equation")},
                                 {"num_args", node.inputs.size()}})(node);
}

// Before set 13, all axes from `axis` on are one.
Converter along_one_axis(const char* op) {
  return [=](Conversion& node) {
    const int axis = node.get("axis", node.opset < 13 ? 1 : -1);
    return node.opset >= 13 || axis == -1 ? renamed(op, {{"axis", axis}})(node) : std::nullopt;
  };
}

}  // namespace

void add_plain_converters(Converters& table) {
  for (const auto& [op_type, op] : std::initializer_list<std::pair<const char*, const char*>>{
           {"Abs", "abs"},
           {"Acos", "arccos"},
           {"Acosh", "arccosh"},
           {"And", "_npi_bitwise_and"},
           {"Asin", "arcsin"},
           {"Asinh", "arcsinh"},
           {"Atan", "arctan"},
           {"Atanh", "arctanh"},
           {"BitwiseAnd", "_npi_bitwise_and"},
           {"BitwiseNot", "_npi_bitwise_not"},
           {"BitwiseOr", "_npi_bitwise_or"},
           {"BitwiseXor", "_npi_bitwise_xor"},
           {"Ceil", "ceil"},
           {"Cos", "cos"},
           {"Cosh", "cosh"},
           {"Equal", "_npi_equal"},
           {"Erf", "erf"},
           {"Exp", "exp"},
           {"Expm1", "expm1"},
           {"Floor", "floor"},
           {"Greater", "_npi_greater"},
           {"GreaterOrEqual", "_npi_greater_equal"},
           {"IsNaN", "_npi_isnan"},
           {"Less", "_npi_less"},
           {"LessOrEqual", "_npi_less_equal"},
           {"Log", "log"},
           {"Log1p", "log1p"},
           {"MatMul", "_npi_matmul"},
           {"Mish", "mish"},
           {"Neg", "negative"},
           {"Not", "_npi_bitwise_not"},
           {"Or", "_npi_bitwise_or"},
           {"Reciprocal", "reciprocal"},
           {"Relu", "relu"},
           {"Round", "_npi_around"},
           {"Sigmoid", "sigmoid"},
           {"Sin", "sin"},
           {"Sinh", "sinh"},
           {"Softsign", "softsign"},
           {"Sqrt", "sqrt"},
           {"Tan", "tan"},
           {"Tanh", "tanh"},
           {"Where", "_npi_where"},
           {"Xor", "_npi_bitwise_xor"}}) {
    table[op_type] = renamed(op);
  }
  table.insert({{"Add", convert_add},
                {"Sub", arithmetic("broadcast_sub", "_minus_scalar", "_rminus_scalar")},
                {"Mul", arithmetic("broadcast_mul", "_mul_scalar", "_mul_scalar")},
                {"Div", arithmetic("broadcast_div", "_div_scalar", "_rdiv_scalar")},
                {"Pow", convert_pow},
                {"Max", variadic("broadcast_maximum")},
                {"Min", variadic("broadcast_minimum")},
                {"Sum", convert_sum},
                {"Softplus", renamed("Activation", {{"act_type", "softrelu"}})},
                {"LeakyRelu", leaky("leaky", 0.01F)},
                {"Elu", leaky("elu", 1)},
                {"Gelu", convert_gelu},
                {"HardSigmoid", convert_hard_sigmoid},
                {"Softmax", along_one_axis("softmax")},
                {"LogSoftmax", along_one_axis("log_softmax")},
                {"Clip", convert_clip},
                {"Cast", convert_cast},
                {"Constant", convert_constant},
                {"ConstantOfShape", convert_constant_of_shape},
                {"Identity", convert_identity},
                {"Shape", convert_shape},
                {"Size", convert_size},
                {"Reshape", convert_reshape},
                {"Flatten", convert_flatten},
                {"Transpose", convert_transpose},
                {"Concat", convert_concat},
                {"Einsum", convert_einsum}});
}

}  // namespace parton::onnx
