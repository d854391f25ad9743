// Both spellings of a quantized model become one: integer layers that give floats, and conversions
// with literal scales between them. A backend can then keep the values between layers in 8 bits.
#include <algorithm>
#include <map>

#include <parton/rewrite.h>

#include "base/text.h"
#include "formats/onnx/import.h"
#include "graph/splice.h"
#include "ops/onnx/operators.h"
#include "ops/onnx/quantization.h"
#include "ops/quantized/coding.h"
#include "tensor/lowering/node_lowering.h"

namespace parton::onnx {
namespace {

// Empty unless the node applies a definition.
std::string_view defined_type(const Node& node) {
  const std::string_view op = node.op();
  return op.starts_with(operator_prefix) ? op.substr(operator_prefix.size()) : "";
}

bool converts_codes(const Node& node, std::string_view op_type) {
  const std::string_view own = defined_type(node);
  return own == op_type || own == "com.microsoft." + std::string(op_type);
}

bool is_integer_layer(const Node& node) {
  return defined_type(node) == quantized_conv || defined_type(node) == quantized_gemm;
}

using NamedInputs = std::map<std::string, Value, std::less<>>;

NamedInputs inputs_by_name(const Node& node) {
  const std::string names = node.attrs().get(keys::inputs, "()");
  NamedInputs inputs;
  auto input = node.inputs().begin();
  for (const std::string_view name : tuple_items(names)) inputs.emplace(name, *input++);
  return inputs;
}

// One step of a rewrite: it looks at the new graph so far, and adds nodes in the place of one.
class QuantizedSite {
 public:
  QuantizedSite(const Node& node, SymbolBuilder& builder, const TensorMap& arrays)
      : node(node), builder_(builder), arrays_(arrays) {}

  Node producer(Value value) const { return builder_.node(value.node); }

  // Undefined unless the value is a few operators at most from the file's constants.
  Tensor constant(Value value, int depth = 3) const {
    const Node source = producer(value);
    if (source.is_variable()) {
      const auto array = arrays_.find(source.name());
      return array == arrays_.end() ? Tensor() : array->second;
    }
    if (depth < 0 || !source.kernel() || source.has_effects(false) || source.inputs().size() > 3 ||
        !source.nested_graphs().empty()) {
      return {};
    }
    Tensors operands;
    for (const Value input : source.inputs()) {
      if (!operands.emplace_back(constant(input, depth - 1)).defined()) return {};
    }
    return invoke(source.op(), operands, source.attrs()).at(value.output);
  }

  // The same for an input that must have one element.
  Tensor scalar(const NamedInputs& inputs, std::string_view name) const {
    const auto input = inputs.find(name);
    const Tensor value = input == inputs.end() ? Tensor() : constant(input->second);
    return value.defined() && value.shape().num_elements() == 1 ? value : Tensor();
  }

  Value add(const Node& piece) {
    return builder_.add(
        piece.with_name(node.name()).with_block(node.block()).with_sequence(node.sequence()));
  }
  Value add(std::string_view op, std::vector<Value> inputs, const Options& attrs = {}) {
    return add(Node::apply(op, "", std::move(inputs), attrs));
  }

  const Node& node;

 private:
  SymbolBuilder& builder_;
  const TensorMap& arrays_;
};

// The zero point that uint8 codes would have for the same values.
Index as_unsigned_code(Index code, DType dtype) {
  return dtype == DType::int8 ? code + middle_code : code;
}

// A product or a convolution of codes, with its inputs named as in `layer_inputs`.
struct IntegerLayer {
  std::string_view op_type;
  NamedInputs inputs{};
  Options attrs{};

  Value add_to(QuantizedSite& site) && {
    if (const Tensor zero = site.scalar(inputs, "x_zero_point"); is_code(zero)) {
      attrs.set(keys::zero_point, as_unsigned_code(zero.item<Index>(), zero.dtype()));
      inputs.erase("x_zero_point");
    }
    if (inputs.contains("w_zero_point") && is_middle(site.constant(inputs["w_zero_point"]))) {
      attrs.set(keys::symmetric, 1);
      inputs.erase("w_zero_point");
    }
    std::vector<std::string> names;
    std::vector<Value> operands;
    for (const std::string_view name : split(layer_inputs, ' ')) {
      if (!inputs.contains(name)) continue;
      operands.push_back(inputs.at(names.emplace_back(name)));
    }
    attrs.set(keys::inputs, '(' + join(names) + ')');
    if (!attrs.contains(keys::opset)) attrs.set(keys::opset, 1);
    return site.add(std::string(operator_prefix) + std::string(op_type), std::move(operands),
                    attrs);
  }

  static bool is_code(const Tensor& x) { return x.defined() && is_8_bit(x.dtype()); }

  static bool is_middle(const Tensor& zero_points) {
    return is_code(zero_points) &&
           std::ranges::all_of(zero_points.to_vector<Index>(), [&](Index code) {
             return as_unsigned_code(code, zero_points.dtype()) == middle_code;
           });
  }
};

// Gives the layer the inputs of the DequantizeLinear that `floats` come from, as its operand
// `name`. The scales must be float32, and one for all the codes or for each place along `axis`.
bool read_dequantized(const QuantizedSite& site, Value floats, const std::string& name,
                      std::optional<int> axis, IntegerLayer& layer) {
  const Node source = site.producer(floats);
  const int float32 = code_of(DType::float32);
  if (!converts_codes(source, "DequantizeLinear") || source.attrs().get("block_size", "0") != "0" ||
      source.attrs().get("output_dtype", float32) > float32) {
    return false;
  }
  const NamedInputs inputs = inputs_by_name(source);
  const Tensor scale = inputs.contains("x_scale") ? site.constant(inputs.at("x_scale")) : Tensor();
  if (!inputs.contains("x") || !scale.defined() || scale.dtype() != DType::float32) return false;
  const Tensor codes = axis ? site.constant(inputs.at("x")) : Tensor();
  if (axis && !(IntegerLayer::is_code(codes) && codes.shape().rank() > 1)) return false;
  if (scale.shape().num_elements() != 1) {
    if (!axis || scale.shape().rank() != 1) return false;
    const int rank = codes.shape().rank();
    const auto stated = source.attrs().get<Index>("axis", 1);
    if (axis_from_start(stated, rank) != axis_from_start(*axis, rank)) return false;
  } else if (inputs.contains("x_zero_point") && !site.scalar(inputs, "x_zero_point").defined()) {
    return false;
  }
  for (const auto& [part, value] : inputs) layer.inputs[name + part.substr(1)] = value;
  return true;
}

// A float layer whose data and weights are both dequantized.
std::optional<IntegerLayer> layer_after_pairs(const QuantizedSite& site) {
  const Node& node = site.node;
  const std::string_view type = defined_type(node);
  if ((type != "Conv" && type != "Gemm" && node.op() != "_npi_matmul") ||
      node.inputs().size() < 2) {
    return std::nullopt;
  }
  IntegerLayer layer{type == "Conv" ? quantized_conv : quantized_gemm};
  if (!type.empty()) layer.attrs = node.attrs();
  if (layer.attrs.get("beta", 1.0) != 1) return std::nullopt;
  layer.attrs.erase("beta");
  if (node.inputs().size() > 2) layer.inputs["bias"] = node.inputs()[2];
  Value weights = node.inputs()[1];
  // PyTorch dequantizes a layer's weights as it stores them, and transposes them afterwards.
  if (const Node source = site.producer(weights);
      type.empty() && source.op() == "transpose" &&
      source.attrs().get("axes", Shape()) == Shape{1, 0}) {
    weights = source.inputs()[0];
    layer.attrs.set("transB", 1);
  }
  const int outputs_axis = type == "Conv" || layer.attrs.get<Index>("transB", 0) != 0 ? 0 : -1;
  if (!read_dequantized(site, node.inputs()[0], "x", std::nullopt, layer) ||
      !read_dequantized(site, weights, "w", outputs_axis, layer)) {
    return std::nullopt;
  }
  return layer;
}

// Integer sums that are cast to float32, as they are in a dynamically quantized model.
std::optional<IntegerLayer> layer_before_cast(const QuantizedSite& site) {
  const Node& node = site.node;
  if (node.op() != "Cast" || node.attrs().get("dtype", "") != "float32") return std::nullopt;
  const Node sums = site.producer(node.inputs()[0]);
  const std::string_view type = defined_type(sums);
  if (type != "ConvInteger" && type != "MatMulInteger") return std::nullopt;
  return IntegerLayer{type == "ConvInteger" ? quantized_conv : quantized_gemm, inputs_by_name(sums),
                      sums.attrs()};
}

Replacement form_integer_layers(QuantizedSite site) {
  const Node& node = site.node;
  std::optional<IntegerLayer> layer = layer_after_pairs(site);
  if (is_integer_layer(node)) layer = {defined_type(node), inputs_by_name(node), node.attrs()};
  if (!layer) layer = layer_before_cast(site);
  if (!layer) return std::nullopt;
  return std::vector{std::move(*layer).add_to(site)};
}

// Turns conversions with one constant scale into `_quantize` and `_dequantize`. Those know uint8
// alone, so codes of int8 are made only for other readers.
class LiteralConversions {
 public:
  explicit LiteralConversions(const Symbol& graph) {
    for (const Node& node : graph.nodes()) {
      const auto follows = [&](Value input) { return follows_layer_[input.node]; };
      follows_layer_.push_back(is_integer_layer(node) ||
                               std::ranges::any_of(node.inputs(), follows));
    }
  }

  Replacement replace(QuantizedSite site) {
    const Node& node = site.node;
    std::optional<Value> result;
    if (converts_codes(node, "QuantizeLinear")) result = quantize(site);
    if (converts_codes(node, "DequantizeLinear")) result = dequantize(site);
    if (is_integer_layer(node)) result = on_unsigned_codes(site);
    if (is_max_pooling(node)) result = pool_codes(site);
    return result ? Replacement(std::vector{*result}) : std::nullopt;
  }

 private:
  struct Coding {
    float scale;
    Index zero_point;  // Of the unsigned codes.
    DType dtype;

    Options attrs() const { return {{"scale", scale}, {"zero_point", zero_point}}; }
  };

  struct MadeCodes {
    Value codes;  // As uint8.
    DType dtype;  // In the file.
  };

  // Null unless its first input comes from `_quantize`.
  const MadeCodes* codes_read_by(const Node& node) const {
    const auto made = node.inputs().empty() ? made_.end() : made_.find(node.inputs()[0]);
    return made == made_.end() ? nullptr : &made->second;
  }

  // `dtype` is that of the codes if there is no zero point to tell it.
  static std::optional<Coding> coding_of(const QuantizedSite& site, const std::string& name,
                                         DType dtype) {
    const NamedInputs inputs = inputs_by_name(site.node);
    const Tensor scale = site.scalar(inputs, name + "_scale");
    const Tensor zero = site.scalar(inputs, name + "_zero_point");
    if (!inputs.contains("x") || inputs.contains(name + "_zero_point") != zero.defined() ||
        !scale.defined() || scale.dtype() != DType::float32 ||
        !ops::AffineCoding::is_scale(scale.item())) {
      return std::nullopt;
    }
    if (zero.defined()) dtype = zero.dtype();
    if (!is_8_bit(dtype)) return std::nullopt;
    return Coding{scale.item(), as_unsigned_code(zero.defined() ? zero.item<Index>() : 0, dtype),
                  dtype};
  }

  // An attribute that holds a type, or `fallback` if that is absent or undefined.
  static DType type_in(const Node& node, const char* key, DType fallback) {
    return dtype_of_code(node.attrs().get<Index>(key, 0)).value_or(fallback);
  }

  static Value as_signed(QuantizedSite& site, Value codes) {
    const Value sign = site.add(
        "core.constant", {}, constant_attrs(Tensor::from(std::vector<std::int8_t>{INT8_MIN}, {})));
    return site.add("core.xor", {site.add("core.cast", {codes}, {{"dtype", DType::int8}}), sign});
  }

  // Returns the codes in `dtype`, and notes where they came from.
  Value publish(QuantizedSite& site, Value codes, DType dtype) {
    const Value result = dtype == DType::int8 ? as_signed(site, codes) : codes;
    made_[result] = {codes, dtype};
    return result;
  }

  std::optional<Value> quantize(QuantizedSite& site) {
    const Node& node = site.node;
    std::optional<Coding> coding =
        coding_of(site, "y", type_in(node, "output_dtype", DType::uint8));
    if (!coding || type_in(node, "output_dtype", coding->dtype) != coding->dtype ||
        type_in(node, "precision", DType::float32) != DType::float32) {
      return std::nullopt;
    }
    Value floats = node.inputs()[0];
    const bool follows_layer = follows_layer_[node.index()];
    // Until operator set 23, floats have the type of their scale.
    if (!follows_layer || node.attrs().get<int>(keys::opset) >= 23) {
      floats = site.add("Cast", {floats}, {{"dtype", DType::float32}});
    }
    // `_quantize` multiplies by an inverse, which moves ties. Inputs such as pixels have many.
    if (!follows_layer) {
      floats =
          site.add("_div_scalar", {floats}, {{"scalar", double{std::exchange(coding->scale, 1)}}});
    }
    return publish(site, site.add("_quantize", {floats}, coding->attrs()), coding->dtype);
  }

  std::optional<Value> dequantize(QuantizedSite& site) {
    const MadeCodes* const made = codes_read_by(site.node);
    const std::optional<Coding> coding = made ? coding_of(site, "x", made->dtype) : std::nullopt;
    if (!coding || coding->dtype != made->dtype ||
        type_in(site.node, "output_dtype", DType::float32) != DType::float32) {
      return std::nullopt;
    }
    return site.add("_dequantize", {made->codes}, coding->attrs());
  }

  std::optional<Value> on_unsigned_codes(QuantizedSite& site) {
    const MadeCodes* const made = codes_read_by(site.node);
    if (made == nullptr || !site.node.attrs().contains(keys::zero_point)) return std::nullopt;
    std::vector<Value> inputs = site.node.inputs();
    inputs[0] = made->codes;
    return site.add(site.node.with_inputs(std::move(inputs)));
  }

  static bool is_max_pooling(const Node& node) {
    return node.num_outputs() == 1 && node.inputs().size() == 1 &&
           (defined_type(node) == "MaxPool" ||
            (node.op() == "Pooling" && node.attrs().get("pool_type", "") == "max"));
  }

  // The core operators pool floats alone, but a backend sees through these conversions.
  std::optional<Value> pool_codes(QuantizedSite& site) {
    const MadeCodes* const made = codes_read_by(site.node);
    if (made == nullptr) return std::nullopt;
    const Options unit{{"scale", 1}, {"zero_point", 0}};
    const Value floats = site.add("_dequantize", {made->codes}, unit);
    const Value pooled = site.add(site.node.with_inputs({floats}));
    return publish(site, site.add("_quantize", {pooled}, unit), made->dtype);
  }

  std::vector<bool> follows_layer_;  // By node of the old graph.
  std::map<Value, MadeCodes> made_;  // By value of the new graph.
};

void drop_unread_arrays(ImportedModel& model) {
  const Uses uses(model.graph);
  std::vector<bool> keep(model.graph.nodes().size(), true);
  for (const int input : model.graph.inputs()) {
    if (uses.count({input}) == 0)
      keep[input] = model.arrays.erase(model.graph.node(input).name()) == 0;
  }
  model.graph = keep_nodes(model.graph, keep);
}

}  // namespace

void fuse_quantized_layers(ImportedModel& model) {
  const auto has_codes = [](const Node& node) {
    const std::string_view type = defined_type(node);
    return type.ends_with("uantizeLinear") || type.ends_with("Integer") || is_integer_layer(node);
  };
  if (std::ranges::none_of(model.graph.nodes(), has_codes)) return;
  const Symbol layered = rewrite(model.graph, [&](const Node& node, SymbolBuilder& builder) {
    return form_integer_layers({node, builder, model.arrays});
  });
  LiteralConversions conversions(layered);
  model.graph = rewrite(layered, [&](const Node& node, SymbolBuilder& builder) {
    return conversions.replace({node, builder, model.arrays});
  });
  drop_unread_arrays(model);
}

}  // namespace parton::onnx
