#include "graph/graph.h"

#include <algorithm>

namespace parton::hpu {

Value Graph::add(Op op) {
  ops.push_back(std::move(op));
  return {static_cast<int>(ops.size()) - 1};
}

Value Graph::add_part(const Op& whole, Operation operation, std::vector<Value> inputs,
                      const Shape& shape) {
  return add({std::move(operation),
              std::move(inputs),
              {{shape, whole.outputs[0].dtype}},
              whole.nodes,
              whole.origin});
}

Value Graph::add_literal(const Tensor& elements) {
  return add({.operation = op::Literal{elements},
              .inputs = {},
              .outputs = {elements.spec()},
              .is_constant = true});
}

std::optional<float> Graph::scalar(Value value) const {
  const auto* const literal = producer(value).as<op::Literal>();
  if (literal == nullptr || spec(value).dtype != DType::float32 ||
      shape(value).num_elements() != 1) {
    return std::nullopt;
  }
  return literal->elements.values()[0];
}

bool Graph::varies_only_along(Value value, const Shape& whole, int axis) const {
  const Shape& own = shape(value);
  const int from_end = axis - whole.rank();
  return spec(value).dtype == DType::float32 &&
         own.num_elements() == (own.rank() >= -from_end ? own[from_end] : 1);
}

void Graph::prune() {
  std::vector<bool> needed(ops.size());
  for (const Value output : outputs) needed[output.node] = true;
  for (std::size_t index = ops.size(); index-- > 0;) {
    if (ops[index].as<op::Check>() != nullptr) needed[index] = true;
    if (!needed[index]) continue;
    for (const Value input : ops[index].inputs) needed[input.node] = true;
  }
  if (std::ranges::count(needed, false) == 0) return;
  rewrite([&](Op op, int index, Graph& into) {
    return needed[index] ? into.add(std::move(op)) : Value();
  });
}

void Graph::rewrite(FunctionRef<Value(Op op, int old_index, Graph& into)> rule) {
  Graph into;
  into.ops.reserve(ops.size());
  std::vector<Value> firsts;
  const auto translate = [&](std::vector<Value>& values) {
    for (Value& value : values) value = renumbered(value, firsts);
  };
  for (Op& op : ops) {
    translate(op.inputs);
    firsts.push_back(rule(std::move(op), static_cast<int>(firsts.size()), into));
  }
  translate(outputs);
  ops = std::move(into.ops);
}

Readers::Readers(const Graph& graph) {
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    first_value_.push_back(static_cast<int>(readers_.size()));
    readers_.resize(readers_.size() + graph.ops[index].outputs.size());
    for (const Value input : graph.ops[index].inputs) {
      readers_[first_value_[input.node] + input.output].push_back(index);
    }
  }
  for (const Value output : graph.outputs) {
    readers_[first_value_[output.node] + output.output].push_back(graph_output);
  }
}

std::optional<int> Readers::sole(Value value) const {
  const std::vector<int>& readers = of(value);
  return readers.size() == 1 && readers[0] != graph_output ? std::optional(readers[0])
                                                           : std::nullopt;
}

bool is_link_of_chain(const Graph& graph, const Readers& readers, Value value) {
  return graph.producer(value).as<op::Map>() != nullptr && readers.sole(value).has_value();
}

Geometry geometry_of(const op::Windows& windows, const Shape& input, const Shape& output) {
  const auto has = [&](int axis) { return -axis <= windows.extents.rank(); };
  const auto extent = [&](const Shape& image, int axis) { return has(axis) ? image[axis] : 1; };
  const auto slide = [&](int axis) {
    return has(axis) ? Slide{windows.extents[axis], windows.strides[axis], windows.dilations[axis],
                             windows.before[axis]}
                     : Slide();
  };
  return {.batch = input[0],
          .channels = input[1],
          .filters = output[1],
          .groups = windows.groups,
          .height = extent(input, -2),
          .width = extent(input, -1),
          .output_height = extent(output, -2),
          .output_width = extent(output, -1),
          .vertical = slide(-2),
          .horizontal = slide(-1),
          .depth = extent(input, -3),
          .output_depth = extent(output, -3),
          .deep = slide(-3)};
}

}  // namespace parton::hpu
