#include "gluon/held_statistics.h"

#include <algorithm>

#include "graph/analysis.h"
#include "graph/control.h"

namespace parton {
namespace {

// `is_held` has an entry for each of the node's inputs.
Node holding_statistics(const Node& node, const std::vector<bool>& is_held) {
  if (node.subgraph() != nullptr) {
    return with_body(node, with_statistics_held(node.subgraph()->body, is_held))
        .with_block(node.block())
        .with_sequence(node.sequence());
  }
  if (const ControlOperator* const control = as_control(node)) {
    std::vector<Symbol> bodies = node.nested_graphs();
    for (int body = 0; body < std::ssize(bodies); ++body) {
      std::vector<bool> held_in_body;
      for (const auto& input : control->body_inputs(body)) {
        held_in_body.push_back(is_held[input.source]);
      }
      bodies[body] = with_statistics_held(bodies[body], held_in_body);
    }
    return node.with_nested_graphs(bodies);
  }
  const std::optional<Options> attrs = node.kernel()->attrs_for_fixed_mode(/*training=*/false);
  return attrs ? node.with_attrs(*attrs) : node;
}

}  // namespace

Symbol with_statistics_held(const Symbol& graph, const std::vector<bool>& is_held) {
  std::vector<bool> is_held_node(graph.nodes().size());
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    is_held_node[graph.inputs()[i]] = is_held[i];
  }
  std::vector<Node> nodes = graph.nodes();
  for (Node& node : nodes) {
    std::vector<bool> reads_held;
    for (const Value input : node.inputs()) reads_held.push_back(is_held_node[input.node]);
    if (std::ranges::any_of(node.state_inputs(),
                            [&](int input) -> bool { return reads_held[input]; })) {
      node = holding_statistics(node, reads_held);
    }
  }
  return {std::move(nodes), graph.outputs()};
}

}  // namespace parton
