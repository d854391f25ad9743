#include "graph/control.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "graph/splice.h"

namespace parton {
namespace {

bool has_carved_bodies(const Symbol& graph) {
  return any_nested(graph, [](const Node& node) {
    return node.subgraph() != nullptr && node.subgraph()->in_body;
  });
}

std::vector<Value> add_as_exported(SymbolBuilder& builder, const Node& node) {
  if (node.subgraph() == nullptr || !node.subgraph()->in_body) {
    return builder.add_all(with_bodies_flattened(node));
  }
  return splice(node.subgraph()->body, node.inputs(),
                [&](const Node& inner) { return add_as_exported(builder, inner); });
}

}  // namespace

const ControlOperator* as_control(const Node& node) {
  if (node.nested_graphs().empty()) return nullptr;
  return dynamic_cast<const ControlOperator*>(node.kernel().get());
}

TensorSpec item_of(const TensorSpec& data) {
  return {data.shape.rank() == 1 ? Shape{1} : data.shape.slice(1), data.dtype};
}

std::vector<Symbol> inferred_bodies(const Node& node) {
  using Role = ControlOperator::BodyInput::Role;
  const ControlOperator* const control = as_control(node);
  if (control == nullptr) return {};
  std::vector<Symbol> bodies = node.nested_graphs();
  if (!node.has_specs()) return bodies;
  for (int body = 0; body < std::ssize(bodies); ++body) {
    std::vector<GraphInput> inputs;
    for (const auto [source, role] : control->body_inputs(body)) {
      const TensorSpec& spec = node.input_specs()[source];
      inputs.push_back({role == Role::item ? item_of(spec) : spec,
                        role == Role::fixed && node.is_constant_input(source)});
    }
    for (const int input : shape_inputs_of(bodies[body])) {
      inputs[input].value = node.input_value(control->body_inputs(body)[input].source);
    }
    bodies[body] = bodies[body].infer(inputs);
  }
  return bodies;
}

void visit_with_bodies(const Symbol& graph, FunctionRef<void(const Node&, double)> visit) {
  for (const Node& node : graph.nodes()) {
    if (!node.is_variable()) visit(node, 1);
    for (const Symbol& body : inferred_bodies(node)) {
      const auto most = static_cast<double>(
          node.has_specs() ? as_control(node)->most_runs(node.input_specs()) : 1);
      visit_with_bodies(body, [&](const Node& inner, double runs) { visit(inner, most * runs); });
    }
  }
}

Symbol as_exported(const Symbol& graph) {
  if (!has_carved_bodies(graph)) return graph;
  return rewrite(graph, [](const Node& node, SymbolBuilder& builder) {
    return std::optional(add_as_exported(builder, node));
  });
}

Node with_bodies_flattened(const Node& node) {
  if (std::ranges::none_of(node.nested_graphs(), has_carved_bodies)) return node;
  std::vector<Symbol> bodies = node.nested_graphs();
  for (Symbol& body : bodies) body = as_exported(body);
  return node.with_nested_graphs(bodies);
}

std::vector<int> region_levels(const Symbol& graph) {
  const bool keeps_order = has_effects(graph, false) || has_effects(graph, true);
  const std::vector<int> places = program_places(graph);
  const auto place_of = [&](const Node& node) {
    return std::pair(places[node.index()], node.index());
  };
  std::vector<std::pair<int, int>> barriers;
  for (const Node& node : graph.nodes()) {
    if (keeps_order && as_dynamic(node) != nullptr) barriers.push_back(place_of(node));
  }
  std::ranges::sort(barriers);

  std::vector<int> levels;
  for (const Node& node : graph.nodes()) {
    const auto passed = std::ranges::lower_bound(barriers, place_of(node)) - barriers.begin();
    int level = node.is_variable() ? 0 : 2 * static_cast<int>(passed);
    for (const Value input : node.inputs()) level = std::max(level, levels[input.node]);
    levels.push_back(level + ((level % 2 == 1) == (as_dynamic(node) != nullptr) ? 0 : 1));
  }
  return levels;
}

}  // namespace parton
