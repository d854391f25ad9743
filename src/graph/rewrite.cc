#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/control.h"
#include "graph/splice.h"

namespace parton {
namespace {

std::vector<Value> add_flattened(SymbolBuilder& builder, const Node& node) {
  if (node.subgraph() == nullptr) return builder.add_all(with_bodies_flattened(node));
  return splice(node.subgraph()->body, node.inputs(), [&](const Node& inner) {
    return add_flattened(builder,
                         inner.sequence() > 0 ? inner : inner.with_sequence(node.sequence()));
  });
}

int last_sequence_in(const Node& node) {
  int last = node.sequence();
  if (last > 0 || node.subgraph() == nullptr) return last;
  for (const Node& inner : node.subgraph()->body.nodes()) {
    if (!inner.is_variable()) last = std::max(last, last_sequence_in(inner));
  }
  return last;
}

}  // namespace

std::vector<Value> renumbered(std::vector<Value> values, const std::vector<int>& new_index) {
  for (Value& value : values) value.node = new_index[value.node];
  return values;
}

std::vector<Value> splice(const Symbol& graph, std::span<const Value> inputs,
                          FunctionRef<std::vector<Value>(const Node&)> add) {
  std::vector<std::vector<Value>> new_values;
  new_values.reserve(graph.nodes().size());
  std::size_t next_input = 0;
  for (const Node& node : graph.nodes()) {
    new_values.push_back(node.is_variable()
                             ? std::vector{inputs[next_input++]}
                             : add(node.with_inputs(outputs_at(new_values, node.inputs()))));
  }
  return outputs_at(new_values, graph.outputs());
}

Symbol rewrite(const Symbol& graph, RewriteRule rule) {
  SymbolBuilder builder;
  for (const int input : graph.inputs()) builder.reserve_name(graph.node(input).name());
  std::vector<std::vector<Value>> new_values;
  new_values.reserve(graph.nodes().size());
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    Node node = graph.node(index).with_inputs(outputs_at(new_values, graph.node(index).inputs()));
    Replacement replacement = rule(node, builder);
    if (replacement) {
      require(std::ssize(*replacement) == node.num_outputs(),
              "rewrite: node '{}' has {} outputs, but was replaced by {} values", node.name(),
              node.num_outputs(), replacement->size());
    }
    new_values.push_back(replacement ? std::move(*replacement) : builder.add_all(std::move(node)));
  }
  return remove_dead_nodes(builder.build(outputs_at(new_values, graph.outputs())));
}

Symbol keep_nodes(const Symbol& graph, const std::vector<bool>& keep) {
  if (std::find(keep.begin(), keep.end(), false) == keep.end()) return graph;
  return keep_nodes(graph.nodes(), graph.outputs(), keep);
}

Symbol keep_nodes(std::span<const Node> nodes, const std::vector<Value>& outputs,
                  const std::vector<bool>& keep) {
  std::vector<Node> kept;
  kept.reserve(keep.size());
  std::vector<int> new_index(keep.size(), -1);
  for (std::size_t index = 0; index < keep.size(); ++index) {
    if (!keep[index]) continue;
    const Node& node = nodes[index];
    new_index[index] = static_cast<int>(kept.size());
    if (kept.size() == index || node.inputs().empty()) {
      kept.push_back(node);
    } else {
      kept.push_back(node.with_inputs(renumbered(node.inputs(), new_index)));
    }
  }
  return {std::move(kept), renumbered(outputs, new_index)};
}

Excerpt excerpt(const std::map<int, Node>& members, const std::vector<Value>& outputs,
                FunctionRef<std::string(Value)> name_of) {
  SymbolBuilder builder;
  std::vector<Value> sources;
  std::map<Value, Value> copies;
  const auto copied = [&](std::vector<Value> values) {
    for (Value& value : values) {
      if (!copies.contains(value)) {
        sources.push_back(value);
        copies[value] = builder.add(Node::variable(name_of(value)));
      }
      value = copies[value];
    }
    return values;
  };
  for (const auto& [index, node] : members) {
    for (const Value output : builder.add_all(node.with_inputs(copied(node.inputs())))) {
      copies[{index, output.output}] = output;
    }
  }
  std::vector<Value> results = copied(outputs);
  return {builder.build(std::move(results)), std::move(sources)};
}

std::vector<int> program_places(const Symbol& graph) {
  std::vector<int> places;
  for (const Node& node : graph.nodes()) {
    int place = node.is_variable() ? 0 : last_sequence_in(node);
    for (const Value input : node.inputs()) place = std::max(place, places[input.node]);
    places.push_back(place);
  }
  return places;
}

Symbol in_program_order(const Symbol& graph) {
  const std::vector<int> places = program_places(graph);
  std::vector<Node> nodes = graph.nodes();
  std::ranges::stable_sort(nodes, {}, [&](const Node& node) { return places[node.index()]; });
  std::vector<int> new_index(nodes.size());
  for (int i = 0; i < std::ssize(nodes); ++i) new_index[nodes[i].index()] = i;
  for (Node& node : nodes) node = node.with_inputs(renumbered(node.inputs(), new_index));
  return {std::move(nodes), renumbered(graph.outputs(), new_index)};
}

Symbol remove_dead_nodes(const Symbol& graph) {
  std::vector<bool> needed(graph.nodes().size());
  for (int index = 0; index < std::ssize(needed); ++index) {
    const Node& node = graph.node(index);
    needed[index] = node.is_variable() || may_have_effects(node);
  }
  for (const Value output : graph.outputs()) needed[output.node] = true;
  mark_ancestors(graph, needed);
  return keep_nodes(graph, needed);
}

Symbol flatten_subgraphs(const Symbol& graph) {
  return rewrite(graph, [](const Node& node, SymbolBuilder& builder) {
    return std::optional(add_flattened(builder, node));
  });
}

}  // namespace parton
