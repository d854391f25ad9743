// The nodes that read and give codes, such as QLinearAdd. Each becomes another node between
// conversions, so that the two spellings of a quantized model meet.
#include "base/error.h"
#include "formats/onnx/conversion.h"
#include "ops/onnx/quantization.h"

namespace parton::onnx {
namespace {

// What the node gives, with the attributes that are still unread, if it is another one.
Operand converted_as(Conversion& node, const char* op_type, Operands inputs) {
  Conversion other = node;
  other.op_type = op_type;
  other.inputs = std::move(inputs);
  for (const auto& entry : node.attrs) {
    if (!node.unread.contains(entry.first)) other.attrs.erase(entry.first);
  }
  node.unread.clear();
  return convert(other).at(0);
}

// Codes, their scale and their zero point follow each other.
Operand dequantized_input(Conversion& node, std::size_t first) {
  return node.builder
      .apply_defined("DequantizeLinear",
                     {node.input(first), node.input(first + 1), node.optional_input(first + 2)})
      .at(0);
}

Operands quantized_output(Conversion& node, const Operand& floats, std::size_t scale) {
  return node.builder.apply_defined("QuantizeLinear",
                                    {floats, node.input(scale), node.input(scale + 1)},
                                    {{"precision", code_of(DType::float32)}});
}

void require_inputs_up_to(const Conversion& node, std::size_t most) {
  require(node.inputs.size() <= most, "it has {} inputs, but takes at most {}", node.inputs.size(),
          most);
}

// After `plain` inputs that are no codes come `coded` ones, and then the result's scale.
Converter between_conversions(const char* op_type, std::size_t coded = 1, std::size_t plain = 0) {
  return [=](Conversion& node) {
    const std::size_t scale = plain + 3 * coded;
    require_inputs_up_to(node, scale + 2);
    require(node.get("channels_last", 0) == 0, "not supported: channels_last");
    // QLinearSoftmax says which Softmax it means.
    node.opset = node.get("opset", 13);
    Operands floats;
    for (std::size_t i = 0; i < plain; ++i) floats.push_back(node.input(i));
    for (std::size_t i = plain; i < scale; i += 3) floats.push_back(dequantized_input(node, i));
    return quantized_output(node, converted_as(node, op_type, std::move(floats)), scale);
  };
}

Operands convert_qlinear_concat(Conversion& node) {
  Operands parts;
  for (std::size_t i = 2; i < node.inputs.size(); i += 3)
    parts.push_back(dequantized_input(node, i));
  return quantized_output(node, converted_as(node, "Concat", std::move(parts)), 0);
}

// `bias` and `scale`, which is the result's, are places among the inputs.
Converter integer_layer(const char* op_type, std::size_t bias, std::size_t scale) {
  return [=](Conversion& node) {
    require_inputs_up_to(node, 9);
    Operands inputs = node.inputs;
    inputs.resize(6);
    inputs.push_back(node.optional_input(bias));
    const Operand floats = converted_as(node, op_type, std::move(inputs));
    const bool gives_floats = node.op_type.ends_with("QGemm") && !node.optional_input(scale);
    return gives_floats ? Operands{floats} : quantized_output(node, floats, scale);
  };
}

Operands convert_dynamic_matmul(Conversion& node) {
  require_inputs_up_to(node, 5);
  Operands inputs = node.builder.apply_defined("DynamicQuantizeLinear", {node.input(0)}, {}, 3);
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end());
  return {converted_as(node, quantized_gemm, std::move(inputs))};
}

Operands convert_matmul_to_float(Conversion& node) {
  require_inputs_up_to(node, 7);
  Operands inputs;
  for (const int place : {0, 2, 4, 1, 3, 5, 6}) inputs.push_back(node.optional_input(place));
  return {converted_as(node, quantized_gemm, std::move(inputs))};
}

}  // namespace

void add_qlinear_converters(Converters& table) {
  table.insert(
      {{"QLinearConv", integer_layer(quantized_conv, 8, 6)},
       {"QLinearMatMul", integer_layer(quantized_gemm, 8, 6)},
       {"com.microsoft.QGemm", integer_layer(quantized_gemm, 6, 7)},
       {"com.microsoft.DynamicQuantizeMatMul", convert_dynamic_matmul},
       {"com.microsoft.MatMulIntegerToFloat", convert_matmul_to_float},
       {"com.microsoft.QLinearAdd", between_conversions("Add", 2)},
       {"com.microsoft.QLinearMul", between_conversions("Mul", 2)},
       {"com.microsoft.QLinearWhere", between_conversions("Where", 2, 1)},
       {"com.microsoft.QLinearSigmoid", between_conversions("Sigmoid")},
       {"com.microsoft.QLinearLeakyRelu", between_conversions("LeakyRelu")},
       {"com.microsoft.QLinearSoftmax", between_conversions("Softmax")},
       {"com.microsoft.QLinearAveragePool", between_conversions("AveragePool")},
       {"com.microsoft.QLinearGlobalAveragePool", between_conversions("GlobalAveragePool")},
       {"com.microsoft.QLinearConcat", convert_qlinear_concat}});
}

}  // namespace parton::onnx
