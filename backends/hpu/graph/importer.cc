#include "graph/importer.h"

#include <algorithm>

#include "graph/channels_last.h"

namespace parton::hpu {

Importer::Importer(const CompileRequest& request, bool weights_are_fixed, NodeRule rule)
    : request_(request),
      core_(request.subgraph),
      rule_(rule),
      constants_(core_, weights_are_fixed),
      channels_last_(channels_last_images(core_)) {}

Graph Importer::run() && {
  for (const Node& node : request_.written.nodes()) graph.written_ops.push_back(node.written_op());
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

Value Importer::value_of(Value value) {
  if (const auto known = values_.find(value); known != values_.end()) return known->second;
  if (constants_.should_fold(value.node)) return values_[value] = folded(value);
  import(producer(value));
  return values_.at(value);
}

Value Importer::dense_value_of(Value value) {
  const bool is_view = constants_.is_known_ahead(value.node) &&
                       !constants_.should_fold(value.node) && !producer(value).is_variable();
  if (!is_view) return value_of(value);
  const auto [known, is_new] = dense_values_.try_emplace(value);
  return is_new ? known->second = folded(value) : known->second;
}

std::vector<Value> Importer::inputs_of(const Node& node) {
  std::vector<Value> inputs;
  for (const Value input : node.inputs()) inputs.push_back(value_of(input));
  return inputs;
}

Value Importer::add(const Node& node, Operation operation, std::vector<Value> inputs,
                    TensorSpecs outputs) {
  return graph.add({std::move(operation),
                    std::move(inputs),
                    std::move(outputs),
                    {node.index()},
                    request_.origins[node.index()],
                    node.is_constant(),
                    channels_last_[node.index()]});
}

Value Importer::add_in_working_types(const Node& node, Operation operation) {
  std::vector<Value> inputs = inputs_of(node);
  for (Value& input : inputs) input = cast(node, input, working_type(graph.spec(input).dtype));
  const auto& [shape, dtype] = node.output_specs()[0];
  return cast(node,
              add(node, std::move(operation), std::move(inputs), {{shape, working_type(dtype)}}),
              dtype);
}

Value Importer::cast(const Node& node, Value x, DType dtype) {
  const TensorSpec from = graph.spec(x);
  if (from.dtype == dtype) return x;
  const TensorSpecs outputs{{from.shape, dtype}};
  if (dtype == DType::boolean) {
    const Tensor zero = Tensor::create({{}, from.dtype}, [&](void* element) {
      std::fill_n(static_cast<std::byte*>(element), size_of(from.dtype), std::byte{0});
    });
    return add(node, op::Map{Function::not_equal}, {x, graph.add_literal(zero)}, outputs);
  }
  const bool only_widens = working_type(from.dtype) == dtype;
  return add(node, op::Map{only_widens ? Function::identity : Function::convert}, {x}, outputs);
}

Value Importer::rows_rounded(const Node& layer, Index group_size) {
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

void Importer::import(const Node& node) {
  const Value first = rule_(*this, node);
  for (int i = 0; i < node.num_outputs(); ++i)
    values_[{node.index(), i}] = {first.node, first.output + i};
}

Value Importer::folded(Value value) {
  return graph.add({.operation = constants_.fold(value),
                    .inputs = {},
                    .outputs = {core_.spec_of(value)},
                    .is_constant = true});
}

}  // namespace parton::hpu
