#include "graph/import.h"

#include <algorithm>
#include <functional>

#include <parton/lowering.h>

#include "graph/constants.h"

namespace parton::hpu {
namespace {

using F = Function;
using Method = op::Layer::Method;

class Importer {
 public:
  Importer(const CompileRequest& request, bool weights_are_fixed)
      : request_(request),
        core_(request.subgraph),
        constants_(core_, weights_are_fixed),
        channels_last_(channels_last_images(core_)) {}

  Graph run() && {
    for (const Node& node : request_.written.nodes())
      graph.written_ops.push_back(node.written_op());
    for (int input = 0; input < std::ssize(core_.inputs()); ++input) {
      const Node& variable = core_.node(core_.inputs()[input]);
      values_[{variable.index()}] = graph.add({.operation = op::Input{input},
                                               .inputs = {},
                                               .outputs = variable.output_specs(),
                                               .is_constant = variable.is_constant()});
    }
    for (const Node& node : core_.nodes()) {
      if (!node.is_variable() && !constants_.is_known_ahead(node.index())) import(node);
    }
    for (const Value output : core_.outputs()) graph.outputs.push_back(value_of(output));
    return std::move(graph);
  }

  // What is known ahead is imported only when something that varies reads it.
  Value value_of(Value value) {
    if (!values_.contains(value)) {
      constants_.should_fold(value.node) ? void(values_[value] = folded(value))
                                         : import(core_.node(value.node));
    }
    return values_.at(value);
  }

  std::vector<Value> inputs_of(const Node& node) {
    std::vector<Value> inputs;
    for (const Value input : node.inputs()) inputs.push_back(value_of(input));
    return inputs;
  }

  // For what a kernel needs without gaps: if it is known ahead, no launch should have to copy it.
  Value dense_value_of(Value value) {
    const bool is_view = constants_.is_known_ahead(value.node) &&
                         !constants_.should_fold(value.node) &&
                         !core_.producer(value).is_variable();
    if (!is_view) return value_of(value);
    const auto [known, is_new] = dense_values_.try_emplace(value);
    return is_new ? known->second = folded(value) : known->second;
  }

  // The 16-bit weights that a value was widened from, or else the value.
  Value as_stored(Value value) const {
    const Node& node = core_.producer(value);
    return node.op() == "core.cast" && widens_16_bits(node) ? node.inputs()[0] : value;
  }

  const Node& source(const Node& node, int input) const {
    return core_.producer(node.inputs()[input]);
  }

  Value add(const Node& node, Operation operation, std::vector<Value> inputs, TensorSpecs outputs) {
    return graph.add({std::move(operation),
                      std::move(inputs),
                      std::move(outputs),
                      {node.index()},
                      request_.origins[node.index()],
                      node.is_constant(),
                      channels_last_[node.index()]});
  }
  Value add(const Node& node, Operation operation, std::vector<Value> inputs) {
    return add(node, std::move(operation), std::move(inputs), node.output_specs());
  }
  Value add(const Node& node, Operation operation) {
    return add(node, std::move(operation), inputs_of(node));
  }

  Value cast(const Node& node, Value x, DType dtype) {
    const TensorSpec from = graph.spec(x);
    if (from.dtype == dtype) return x;
    const TensorSpecs outputs{{from.shape, dtype}};
    if (dtype == DType::boolean) {
      const Tensor zero = Tensor::create({{}, from.dtype}, [&](void* element) {
        std::fill_n(static_cast<std::byte*>(element), size_of(from.dtype), std::byte{0});
      });
      return add(node, op::Map{F::not_equal}, {x, graph.add_literal(zero)}, outputs);
    }
    return add(node, op::Map{working_type(from.dtype) == dtype ? F::identity : F::convert}, {x},
               outputs);
  }

  // For the kernels that know float32 and int64 alone.
  Value add_in_working_types(const Node& node, Operation operation) {
    std::vector<Value> inputs = inputs_of(node);
    for (Value& input : inputs) input = cast(node, input, working_type(graph.spec(input).dtype));
    const auto& [shape, dtype] = node.output_specs()[0];
    return cast(node,
                add(node, std::move(operation), std::move(inputs), {{shape, working_type(dtype)}}),
                dtype);
  }

  // Layers that read one value, as attention's three projections do, share its rounding.
  Value rows_rounded(const Node& layer, Index group_size) {
    const auto [known, is_new] = rounded_rows_.try_emplace({layer.inputs()[0], group_size});
    if (!is_new) return known->second;
    Shape shape = layer.input_specs()[0].shape;
    const Shape rows{shape.num_elements() / shape[-1]};
    if (group_size > 0)
      shape[-1] = ceil_div(shape[-1], group_size) * (group_size + Index{sizeof(GroupTrailer)});
    TensorSpecs outputs{{shape, DType::uint8}};
    if (group_size == 0)
      outputs.insert(outputs.end(), {{rows, DType::float32}, {rows, DType::int32}});
    return known->second =
               add(layer, op::RoundRows{group_size}, {value_of(layer.inputs()[0])}, outputs);
  }

  Graph graph;

 private:
  void import(const Node& node);

  Value folded(Value value) {
    return graph.add({.operation = constants_.fold(value),
                      .inputs = {},
                      .outputs = {core_.spec_of(value)},
                      .is_constant = true});
  }

  const CompileRequest& request_;
  const Symbol& core_;
  Constants constants_;
  std::vector<bool> channels_last_;
  std::map<Value, Value> values_;
  std::map<Value, Value> dense_values_;
  std::map<std::pair<Value, Index>, Value> rounded_rows_;
};

// It returns the node's first output.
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
    rules[name] = [map = op::Map{function}](Importer& to, const Node& node) {
      return to.add(node, map);
    };
  }
  const auto bitwise = [](F of_integers, F of_truths) -> Rule {
    return [=](Importer& to, const Node& node) {
      return to.add(node,
                    op::Map{is_integer(node.output_specs()[0].dtype) ? of_integers : of_truths});
    };
  };
  rules["and"] = bitwise(F::bitwise_and, F::minimum);
  rules["or"] = bitwise(F::bitwise_or, F::maximum);
  rules["xor"] = bitwise(F::bitwise_xor, F::not_equal);
  rules["cast"] = [](Importer& to, const Node& node) {
    return to.cast(node, to.inputs_of(node)[0], node.output_specs()[0].dtype);
  };
  rules["random_bits"] = [](Importer& to, const Node& node) {
    const Value key = to.add(node, op::Reshape{}, to.inputs_of(node), {{{}, DType::int64}});
    return to.add(node, op::Map{F::random_bits}, {key, to.add(node, op::Range{}, {})});
  };
  rules["check"] = [](Importer& to, const Node& node) {
    const std::vector<Value> inputs = to.inputs_of(node);
    to.add(node, op::Check{node.attrs().get<std::string>("message")}, {inputs[1]}, {});
    return inputs[0];
  };
}

void add_movement_rules(Rules& rules) {
  rules["constant"] = nullptr;  // It is always folded.
  rules["range"] = plain([](const Node&) -> Operation { return op::Range{}; });
  rules["reshape"] = plain([](const Node&) -> Operation { return op::Reshape{}; });
  rules["broadcast"] = plain([](const Node&) -> Operation { return op::Broadcast{}; });
  rules["transpose"] =
      plain([](const Node& node) -> Operation { return op::Transpose{tuple(node, "axes")}; });
  rules["slice"] = plain([](const Node& node) -> Operation {
    return op::Slice{tuple(node, "begin"), tuple(node, "step")};
  });
  rules["concatenate"] =
      plain([](const Node& node) -> Operation { return op::Concatenate{axis_of(node)}; });
  rules["pad"] = plain([](const Node& node) -> Operation {
    return op::Pad{tuple(node, "before"), tuple(node, "between")};
  });
  rules["gather"] = plain([](const Node& node) -> Operation { return op::Gather{axis_of(node)}; });
  rules["scatter"] = [](Importer& to, const Node& node) {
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
  rules["reduce_sum"] = reduce(F::add);
  rules["reduce_mean"] = reduce(F::add, true);
  rules["reduce_product"] = reduce(F::multiply);
  rules["reduce_max"] = reduce(F::maximum);
  rules["reduce_min"] = reduce(F::minimum);
  rules["cumsum"] =
      in_working_types([](const Node& node) { return op::RunningSum{axis_of(node)}; });
  rules["argmax"] = in_working_types([](const Node& node) { return op::Argmax{axis_of(node)}; });
  rules["argsort"] = in_working_types([](const Node& node) {
    return op::Argsort{axis_of(node), node.attrs().get<bool>("descending")};
  });
  rules["softmax"] = rules["log_softmax"] = [](Importer& to, const Node& node) {
    return to.add(
        node, op::Softmax{axis_of(node), node.op() == "core.log_softmax"},
        {to.inputs_of(node)[0], to.graph.add_literal(Tensor::from(std::vector{1.0F}, {}))});
  };
  rules["moments"] = plain([](const Node& node) -> Operation {
    return op::Moments{tuple(node, "axes"), node.attrs().get<double>("epsilon")};
  });
  rules["layer_norm"] = rules["rms_norm"] = [](Importer& to, const Node& node) {
    std::vector<Value> inputs;
    for (const Value input : node.inputs()) {
      inputs.push_back(inputs.empty() ? to.value_of(input) : to.dense_value_of(input));
    }
    return to.add(node, op::LayerNorm{axis_of(node), node.attrs().get<float>("epsilon")}, inputs);
  };
}

// A matrix on the right that is a weight, or transposed as a layer's weights are, is worth packing.
Value import_matmul(Importer& to, const Node& node) {
  const Node& right = to.source(node, 1);
  const bool is_layer = right.op() == "core.transpose" && tuple(right, "axes") == Shape{1, 0};
  if (node.input_specs()[1].shape.rank() != 2 || !(is_layer || right.is_constant())) {
    return to.add(node, op::BatchProduct{});
  }
  return to.add(node, op::Layer{.method = Method::dense, .is_transposed = !is_layer},
                {to.value_of(node.inputs()[0]),
                 to.dense_value_of(to.as_stored(is_layer ? right.inputs()[0] : node.inputs()[1]))});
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
  rules["matmul"] = import_matmul;
  rules["attention"] = rules["attention_gradient"] = plain(attention_of);
  rules["convolution"] = rules["convolution_input_gradient"] = [](Importer& to, const Node& node) {
    const op::Layer layer{Method::convolution, filter_windows(node, node.input_specs()[1]),
                          node.op() != "core.convolution"};
    return to.add(node, layer,
                  {to.value_of(node.inputs()[0]), to.dense_value_of(node.inputs()[1])});
  };
  rules["convolution_filter_gradient"] = plain([](const Node& node) -> Operation {
    return op::FilterGradient{filter_windows(node, node.output_specs()[0])};
  });
  rules["pool"] = plain([](const Node& node) -> Operation {
    return op::Layer{
        .method = Method::pooling, .windows = pooling_windows(node), .pooling = pooling_mode(node)};
  });
  rules["pool_gradient"] = plain([](const Node& node) -> Operation {
    return op::PoolingGradient{pooling_windows(node), pooling_mode(node)};
  });
}

Quantization quantization_of(const Node& node) {
  return {node.attrs().get("scale", 1.0F), node.attrs().get<int>("zero_point")};
}

// The data, and then the other inputs without gaps.
std::vector<Value> with_dense_weights(Importer& to, const Node& node, Value data) {
  std::vector<Value> inputs{data};
  for (const Value input : std::span(node.inputs()).subspan(1))
    inputs.push_back(to.dense_value_of(input));
  return inputs;
}

Value import_quantized_matmul(Importer& to, const Node& node) {
  const auto& [shape, dtype] = node.input_specs()[0];
  op::Integers integers{quantization_of(node)};
  integers.channels = shape[-1];
  integers.group_size = node.attrs().get<Index>("group_size");
  const bool is_rounded = dtype == DType::uint8;
  const Value data =
      is_rounded ? to.value_of(node.inputs()[0]) : to.rows_rounded(node, integers.group_size);
  const Value weights = node.inputs()[1];
  std::vector<Value> inputs{
      data, integers.group_size == 0 ? to.value_of(weights) : to.dense_value_of(weights)};
  for (const Value input : std::span(node.inputs()).subspan(2))
    inputs.push_back(to.dense_value_of(input));
  if (!is_rounded && integers.group_size == 0) {
    integers.has_steps = true;
    inputs.insert(inputs.end(), {{data.node, 1}, {data.node, 2}});
  }
  return to.add(node, op::Layer{.method = Method::dense, .integers = integers}, inputs);
}

void add_quantized_rules(Rules& rules) {
  rules["quantize"] =
      plain([](const Node& node) -> Operation { return op::Quantize{quantization_of(node)}; });
  rules["dequantize"] = [](Importer& to, const Node& node) {
    const Value result = to.add(node, op::Layer{.method = Method::dequantization,
                                                .integers = op::Integers{quantization_of(node)}});
    Op& op = to.graph.ops[result.node];
    op.as<op::Layer>()->is_by_row = !op.is_channels_last;
    return result;
  };
  rules["quantized_matmul"] = import_quantized_matmul;
  rules["quantized_convolution"] = [](Importer& to, const Node& node) {
    const op::Layer layer{
        .method = convolution_geometry(node).is_depthwise() ? Method::depthwise : Method::direct,
        .windows = filter_windows(node, node.input_specs()[1]),
        .integers = op::Integers{quantization_of(node)}};
    return to.add(node, layer, with_dense_weights(to, node, to.value_of(node.inputs()[0])));
  };
}

// Null for an operator without one.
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
  const auto found = is_core_operator(op) ? all.find(op.substr(op.find('.') + 1)) : all.end();
  return found == all.end() ? nullptr : &found->second;
}

void Importer::import(const Node& node) {
  const Value first = (*rule_for(node.op()))(*this, node);
  for (int i = 0; i < node.num_outputs(); ++i)
    values_[{node.index(), i}] = {first.node, first.output + i};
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
  return Importer(request, weights_are_fixed).run();
}

std::vector<bool> channels_last_images(const Symbol& graph) {
  std::vector<bool> images;
  for (const Node& node : graph.nodes()) {
    const std::string& op = node.op();
    const int rank = node.output_specs()[0].shape.rank();
    const auto is_such_image = [&](Value input) {
      return images[input.node] && graph.spec_of(input).shape.rank() == rank;
    };
    if (op == "core.transpose") {
      images.push_back(rank > 2 && tuple(node, "axes")[channel_axis] == rank - 1);
    } else if (op.starts_with("core.pool") || op.ends_with("convolution") ||
               op == "core.convolution_input_gradient") {
      images.push_back(true);
    } else {
      const bool keeps_layout = is_core_operator(op) && op != "core.reshape" &&
                                !op.ends_with("matmul") && !op.starts_with("core.attention") &&
                                op != "core.convolution_filter_gradient" &&
                                !node.attrs().contains("axes");
      images.push_back(keeps_layout && std::ranges::any_of(node.inputs(), is_such_image));
    }
  }
  return images;
}

}  // namespace parton::hpu
