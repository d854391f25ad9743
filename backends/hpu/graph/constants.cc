#include "graph/constants.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

namespace parton::hpu {
namespace {

constexpr Index most_literal_elements = 1 << 16;

bool changes_strides(const Node& node) {
  return node.op() == "core.transpose" || node.op() == "core.broadcast" ||
         node.op() == "core.slice";
}

}  // namespace

Constants::Constants(const Symbol& graph, bool weights_are_fixed)
    : graph_(graph), input_of_(graph.nodes().size()) {
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) input_of_[graph.inputs()[i]] = i;
  for (const Node& node : graph.nodes()) {
    Kind kind = node.op() == "core.check" ? Kind::varying : Kind::literal;
    if (node.is_variable())
      kind = weights_are_fixed && node.is_constant() ? Kind::weight : Kind::varying;
    for (const Value input : node.inputs()) kind = std::max(kind, kinds_[input.node]);
    kinds_.push_back(kind);
  }
}

bool Constants::should_fold(int index) const {
  const Node& node = graph_.node(index);
  const Index size = node.output_specs()[0].shape.num_elements();
  const bool is_literal = kinds_[index] == Kind::literal;
  if (node.op() == "core.constant" || (is_literal && size <= 1)) return true;
  const bool is_view =
      node.is_variable() || node.op() == "core.range" || changes_strides(node) ||
      (node.op() == "core.reshape" && !changes_strides(graph_.producer(node.inputs()[0])));
  return !is_view && (!is_literal || size <= most_literal_elements);
}

Operation Constants::fold(Value value) const {
  std::map<int, int> positions{{value.node, 0}};  // The value's ancestors, and their new indices.
  for (auto next = positions.rbegin(); next != positions.rend(); ++next) {
    for (const Value input : graph_.node(next->first).inputs()) positions.emplace(input.node, 0);
  }
  Fold fold;
  std::vector<Node> nodes;
  for (auto& [index, position] : positions) {
    const Node& node = graph_.node(index);
    position = static_cast<int>(nodes.size());
    if (node.is_variable()) fold.inputs.push_back(input_of_[index]);
    fold.key += node.is_variable() ? "weight" : node.op() + ' ' + to_string(node.attrs());
    std::vector<Value> inputs = node.inputs();
    for (Value& input : inputs) {
      input.node = positions[input.node];
      fold.key += fmt::format(" {}.{}", input.node, input.output);
    }
    fold.key += ';';
    nodes.push_back(node.with_inputs(std::move(inputs)));
  }
  fold.key += std::to_string(value.output);
  const Symbol ancestors(std::move(nodes), {{positions[value.node], value.output}});
  if (fold.inputs.empty()) return op::Literal{invoke(ancestors, {})[0]};
  fold.compute = [ancestors](const Tensors& weights) { return invoke(ancestors, weights)[0]; };
  return op::Folded{std::move(fold)};
}

}  // namespace parton::hpu
