#include "runtime/unrolling.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "graph/splice.h"
#include "partition/stage_access.h"
#include "tensor/lowering/node_lowering.h"

namespace parton {
namespace {

bool is_recurrent_layer(const Node& node) { return node.kernel() && node.written_op() == "RNN"; }

bool is_for_core_operators(const Subgraph& subgraph, const Step& step) {
  return step.backend->name() == subgraph.backend &&
         StageAccess::is_core_partitioner(*step.backend, subgraph.stage);
}

}  // namespace

std::set<std::string> layers_to_unroll(const Symbol& partitioned, std::span<const Step> steps) {
  std::set<std::string> names;
  for (const Node& outer : partitioned.nodes()) {
    const Subgraph* const subgraph = outer.subgraph();
    if (subgraph == nullptr) continue;
    const auto carved_it = [&](const Step& step) { return is_for_core_operators(*subgraph, step); };
    for (const Node& node : subgraph->body.nodes()) {
      if (is_recurrent_layer(node) && std::ranges::any_of(steps, carved_it))
        names.insert(node.name());
    }
  }
  return names;
}

Symbol unrolled(const Symbol& graph, const std::set<std::string>& layers) {
  if (layers.empty()) return graph;
  const auto unroll = [&](const Node& node, SymbolBuilder& builder) -> Replacement {
    if (!is_recurrent_layer(node) || !layers.contains(node.name())) return std::nullopt;
    // Without elements, the steps would not lead to the weights, whose gradient is zero.
    if (reads_empty_tensor(node)) return std::nullopt;
    const std::optional<Symbol> steps = lowering_of(*node.kernel(), inputs_of(node), false);
    if (!steps) return std::nullopt;
    const Invocation as_layer{.op = find_operator(node.written_op())};
    return splice(*steps, node.inputs(), [&](const Node& piece) {
      return builder.add_all(
          Node::apply(piece.kernel(), node.name(), piece.inputs(), node.block(), as_layer)
              .with_sequence(node.sequence()));
    });
  };
  return rewrite(graph, unroll).infer_all(inputs_of(graph));
}

}  // namespace parton
