// The rule that imports each core operator.
#include "graph/import.h"

#include <algorithm>
#include <functional>

#include "graph/importer.h"

namespace parton::hpu {
namespace {

using F = Function;
using Method = op::Layer::Method;

// A rule returns the value of the node's first output.
using Rule = std::function<Value(Importer& to, const Node& node)>;
using Rules = std::map<std::string, Rule, std::less<>>;

Shape tuple(const Node& node, const char* key) { return node.attrs().get<Shape>(key); }
int axis_of(const Node& node) { return node.attrs().get<int>("axis"); }

Rule plain(Operation (*operation_of)(const Node& node)) {
  return
      [operation_of](Importer& to, const Node& node) { return to.add(node, operation_of(node)); };
}

Rule in_working_types(std::function<Operation(const Node& node)> operation_of) {
  return [operation_of = std::move(operation_of)](Importer& to, const Node& node) {
    return to.add_in_working_types(node, operation_of(node));
  };
}

// `first` in the place of the node's first inputs, and then its other inputs without gaps.
std::vector<Value> with_dense_weights(Importer& to, const Node& node, std::vector<Value> first) {
  for (const Value input : std::span(node.inputs()).subspan(first.size()))
    first.push_back(to.dense_value_of(input));
  return first;
}

std::vector<Value> with_dense_weights(Importer& to, const Node& node) {
  return with_dense_weights(to, node, {to.value_of(node.inputs()[0])});
}

void add_elementwise_rules(Rules& rules) {
  const std::map<std::string, F> functions{{"negate", F::negate},
                                           {"abs", F::abs},
                                           {"floor", F::floor},
                                           {"sqrt", F::sqrt},
                                           {"exp", F::exp},
                                           {"log", F::log},
                                           {"expm1", F::expm1},
                                           {"log1p", F::log1p},
                                           {"sin", F::sin},
                                           {"cos", F::cos},
                                           {"tanh", F::tanh},
                                           {"erf", F::erf},
                                           {"sigmoid", F::sigmoid},
                                           {"gelu", F::gelu},
                                           {"gelu_slope", F::gelu_slope},
                                           {"add", F::add},
                                           {"subtract", F::subtract},
                                           {"multiply", F::multiply},
                                           {"divide", F::divide},
                                           {"remainder", F::remainder},
                                           {"maximum", F::maximum},
                                           {"minimum", F::minimum},
                                           {"power", F::power},
                                           {"atan2", F::atan2},
                                           {"equal", F::equal},
                                           {"not_equal", F::not_equal},
                                           {"less", F::less},
                                           {"less_equal", F::less_equal},
                                           {"select", F::select}};
  for (const auto& [name, function] : functions) {
    rules["core." + name] = [map = op::Map{function}](Importer& to, const Node& node) {
      return to.add(node, map);
    };
  }
  const auto bitwise = [](F of_integers, F of_truths) -> Rule {
    return [=](Importer& to, const Node& node) {
      return to.add(node,
                    op::Map{is_integer(node.output_specs()[0].dtype) ? of_integers : of_truths});
    };
  };
  rules["core.and"] = bitwise(F::bitwise_and, F::minimum);
  rules["core.or"] = bitwise(F::bitwise_or, F::maximum);
  rules["core.xor"] = bitwise(F::bitwise_xor, F::not_equal);
  rules["core.cast"] = [](Importer& to, const Node& node) {
    return to.cast(node, to.inputs_of(node)[0], node.output_specs()[0].dtype);
  };
  rules["core.random_bits"] = [](Importer& to, const Node& node) {
    const Value key = to.add(node, op::Reshape{}, to.inputs_of(node), {{{}, DType::int64}});
    return to.add(node, op::Map{F::random_bits}, {key, to.add(node, op::Range{}, {})});
  };
  rules["core.check"] = [](Importer& to, const Node& node) {
    const std::vector<Value> inputs = to.inputs_of(node);
    to.add(node, op::Check{node.attrs().get<std::string>("message")}, {inputs[1]}, {});
    return inputs[0];
  };
}

void add_movement_rules(Rules& rules) {
  rules["core.constant"] = nullptr;  // It is always folded.
  rules["core.range"] = plain([](const Node&) -> Operation { return op::Range{}; });
  rules["core.reshape"] = plain([](const Node&) -> Operation { return op::Reshape{}; });
  rules["core.broadcast"] = plain([](const Node&) -> Operation { return op::Broadcast{}; });
  rules["core.transpose"] =
      plain([](const Node& node) -> Operation { return op::Transpose{tuple(node, "axes")}; });
  rules["core.slice"] = plain([](const Node& node) -> Operation {
    return op::Slice{tuple(node, "begin"), tuple(node, "step")};
  });
  rules["core.concatenate"] =
      plain([](const Node& node) -> Operation { return op::Concatenate{axis_of(node)}; });
  rules["core.pad"] = plain([](const Node& node) -> Operation {
    return op::Pad{tuple(node, "before"), tuple(node, "between")};
  });
  rules["core.gather"] =
      plain([](const Node& node) -> Operation { return op::Gather{axis_of(node)}; });
  rules["core.scatter"] = [](Importer& to, const Node& node) {
    const op::Scatter scatter{axis_of(node), node.attrs().get<std::string>("combine") == "add"};
    return scatter.adds ? to.add_in_working_types(node, scatter) : to.add(node, scatter);
  };
}

void add_axis_rules(Rules& rules) {
  const auto reduce = [](F function, bool is_mean = false) {
    return in_working_types([=](const Node& node) {
      return op::Reduce{function, tuple(node, "axes"), is_mean};
    });
  };
  rules["core.reduce_sum"] = reduce(F::add);
  rules["core.reduce_mean"] = reduce(F::add, true);
  rules["core.reduce_product"] = reduce(F::multiply);
  rules["core.reduce_max"] = reduce(F::maximum);
  rules["core.reduce_min"] = reduce(F::minimum);
  rules["core.cumsum"] =
      in_working_types([](const Node& node) { return op::RunningSum{axis_of(node)}; });
  rules["core.argmax"] =
      in_working_types([](const Node& node) { return op::Argmax{axis_of(node)}; });
  rules["core.argsort"] = in_working_types([](const Node& node) {
    return op::Argsort{axis_of(node), node.attrs().get<bool>("descending")};
  });
  rules["core.softmax"] = rules["core.log_softmax"] = [](Importer& to, const Node& node) {
    return to.add(
        node, op::Softmax{axis_of(node), node.op() == "core.log_softmax"},
        {to.inputs_of(node)[0], to.graph.add_literal(Tensor::from(std::vector{1.0F}, {}))});
  };
  rules["core.moments"] = plain([](const Node& node) -> Operation {
    return op::Moments{tuple(node, "axes"), node.attrs().get<double>("epsilon")};
  });
  rules["core.layer_norm"] = rules["core.rms_norm"] = [](Importer& to, const Node& node) {
    return to.add(node, op::LayerNorm{axis_of(node), node.attrs().get<float>("epsilon")},
                  with_dense_weights(to, node));
  };
}

// The 16-bit weights that a value was widened from, or else the value.
Value as_stored(const Importer& to, Value value) {
  const Node& node = to.producer(value);
  return node.op() == "core.cast" && widens_16_bits(node) ? node.inputs()[0] : value;
}

// A matrix on the right that is a weight, or transposed as a layer's weights are, is worth packing.
Value import_matmul(Importer& to, const Node& node) {
  const Node& right = to.producer(node.inputs()[1]);
  const bool is_layer = right.op() == "core.transpose" && tuple(right, "axes") == Shape{1, 0};
  if (node.input_specs()[1].shape.rank() != 2 || !(is_layer || right.is_constant())) {
    return to.add(node, op::BatchProduct{});
  }
  return to.add(
      node, op::Layer{.method = Method::dense, .is_transposed = !is_layer},
      {to.value_of(node.inputs()[0]),
       to.dense_value_of(as_stored(to, is_layer ? right.inputs()[0] : node.inputs()[1]))});
}

Operation attention_of(const Node& node) {
  const Options& attrs = node.attrs();
  return op::Attention{
      {attrs.get<float>("scale"), attrs.get<bool>("causal"), attrs.get<Index>("window"),
       static_cast<float>(attrs.get<double>("fill")), attrs.get<float>("dropout")},
      attrs.get<bool>("has_mask"),
      attrs.get<bool>("has_bias"),
      attrs.get<bool>("has_past"),
      node.num_outputs() > 1};
}

op::Windows windows_of(const Node& node, const Shape& extents, Index groups) {
  return {extents,
          tuple(node, "strides"),
          tuple(node, "before"),
          tuple(node, "after"),
          node.attrs().get("dilations", Shape::filled(extents.rank(), 1)),
          groups};
}

op::Windows filter_windows(const Node& node, const TensorSpec& filters) {
  return windows_of(node, filters.shape.slice(2), node.attrs().get<Index>("groups"));
}

op::Windows pooling_windows(const Node& node) {
  return windows_of(node, tuple(node, "window"), node.input_specs()[0].shape[channel_axis]);
}

WindowRow::Mode pooling_mode(const Node& node) {
  const auto function = node.attrs().get<std::string>("function");
  return function == "max"   ? WindowRow::Mode::max
         : function == "sum" ? WindowRow::Mode::sum
                             : WindowRow::Mode::average;
}

void add_layer_rules(Rules& rules) {
  rules["core.matmul"] = import_matmul;
  rules["core.attention"] = rules["core.attention_gradient"] = plain(attention_of);
  rules["core.convolution"] =
      rules["core.convolution_input_gradient"] = [](Importer& to, const Node& node) {
        const op::Layer layer{Method::convolution, filter_windows(node, node.input_specs()[1]),
                              node.op() != "core.convolution"};
        return to.add(node, layer, with_dense_weights(to, node));
      };
  rules["core.convolution_filter_gradient"] = plain([](const Node& node) -> Operation {
    return op::FilterGradient{filter_windows(node, node.output_specs()[0])};
  });
  rules["core.pool"] = plain([](const Node& node) -> Operation {
    return op::Layer{
        .method = Method::pooling, .windows = pooling_windows(node), .pooling = pooling_mode(node)};
  });
  rules["core.pool_gradient"] = plain([](const Node& node) -> Operation {
    return op::PoolingGradient{pooling_windows(node), pooling_mode(node)};
  });
}

Quantization quantization_of(const Node& node) {
  return {node.attrs().get("scale", 1.0F), node.attrs().get<int>("zero_point")};
}

Value import_quantized_matmul(Importer& to, const Node& node) {
  const auto& [shape, dtype] = node.input_specs()[0];
  op::Integers integers{quantization_of(node)};
  integers.channels = shape[-1];
  integers.group_size = node.attrs().get<Index>("group_size");
  const bool is_rounded = dtype == DType::uint8;
  const Value data =
      is_rounded ? to.value_of(node.inputs()[0]) : to.rows_rounded(node, integers.group_size);
  std::vector<Value> first{data};
  // Weights without groups are packed from any strides.
  if (integers.group_size == 0) first.push_back(to.value_of(node.inputs()[1]));
  std::vector<Value> inputs = with_dense_weights(to, node, std::move(first));
  if (!is_rounded && integers.group_size == 0) {
    integers.has_row_scales = true;
    inputs.insert(inputs.end(), {{data.node, 1}, {data.node, 2}});
  }
  return to.add(node, op::Layer{.method = Method::dense, .integers = integers}, inputs);
}

void add_quantized_rules(Rules& rules) {
  rules["core.quantize"] =
      plain([](const Node& node) -> Operation { return op::Quantize{quantization_of(node)}; });
  rules["core.dequantize"] = [](Importer& to, const Node& node) {
    const Value result = to.add(node, op::Layer{.method = Method::dequantization,
                                                .integers = op::Integers{quantization_of(node)}});
    Op& op = to.graph.ops[result.node];
    op.as<op::Layer>()->is_by_row = !op.is_channels_last;
    return result;
  };
  rules["core.quantized_matmul"] = import_quantized_matmul;
  rules["core.quantized_convolution"] = [](Importer& to, const Node& node) {
    const op::Layer layer{
        .method = convolution_geometry(node).is_depthwise() ? Method::depthwise : Method::direct,
        .windows = filter_windows(node, node.input_specs()[1]),
        .integers = op::Integers{quantization_of(node)}};
    return to.add(node, layer, with_dense_weights(to, node));
  };
}

// Null for an operator that hpu does not take.
const Rule* rule_for(std::string_view op) {
  static const Rules all = [] {
    Rules rules;
    add_elementwise_rules(rules);
    add_movement_rules(rules);
    add_axis_rules(rules);
    add_layer_rules(rules);
    add_quantized_rules(rules);
    return rules;
  }();
  const auto found = all.find(op);
  return found == all.end() ? nullptr : &found->second;
}

}  // namespace

bool widens_16_bits(const Node& cast) {
  const DType from = cast.input_specs()[0].dtype;
  return (from == DType::float16 || from == DType::bfloat16) &&
         cast.output_specs()[0].dtype == DType::float32;
}

Geometry convolution_geometry(const Node& convolution) {
  const TensorSpecs& inputs = convolution.input_specs();
  return geometry_of(filter_windows(convolution, inputs[1]), inputs[0].shape,
                     convolution.output_specs()[0].shape);
}

bool can_import(std::string_view op) { return rule_for(op) != nullptr; }

Graph import_graph(const CompileRequest& request, bool weights_are_fixed) {
  const auto rule = [](Importer& to, const Node& node) { return (*rule_for(node.op()))(to, node); };
  return Importer(request, weights_are_fixed, rule).run();
}

}  // namespace parton::hpu
