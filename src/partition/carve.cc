#include "partition/carve.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "partition/acyclic.h"
#include "partition/candidates.h"
#include "partition/cut.h"
#include "partition/stage_access.h"

namespace parton {
namespace {

Verdict review(Partitioner& partitioner, const Cut& cut, const std::string& name,
               const Symbol& graph, const ReservedOptions& reserved, Options& attrs) {
  if (std::ssize(cut.members) < reserved.min_subgraph_size) {
    return Verdict::decline(fmt::format("its subgraph would be smaller than min_subgraph_size={}",
                                        reserved.min_subgraph_size));
  }
  // MXNet cannot load such a node.
  if (cut.entries.empty()) return Verdict::decline("its subgraph would have no inputs");
  const auto describe = [&] {
    return fmt::format("review() of subgraph '{}', which starts at node '{}'", name,
                       graph.node(cut.members.front()).name());
  };
  const Verdict verdict =
      with_context(describe, [&] { return partitioner.review(cut.body, attrs); });
  if (verdict.accepted) return true;
  return Verdict::decline("the review rejected its subgraph" +
                          (verdict.reason.empty() ? "" : ": " + verdict.reason));
}

std::vector<GraphInput> described_inputs(const Symbol& graph) {
  std::vector<GraphInput> inputs;
  for (const int index : graph.inputs()) {
    const Node& variable = graph.node(index);
    inputs.push_back({.constant = variable.is_constant()});
    if (variable.has_specs()) inputs.back().spec = variable.output_specs()[0];
  }
  return inputs;
}

void add_reason(std::string& reasons, const std::string& reason) {
  if (reasons.find(reason) == std::string::npos) reasons += (reasons.empty() ? "" : "; ") + reason;
}

}  // namespace

Symbol carve(const Backend& backend, int stage, const StageContext& context, Reasons& reasons,
             const CarveMode& mode) {
  const Symbol& graph = context.graph();
  const Options& options = context.options();
  const ReservedOptions reserved(options);
  const std::unique_ptr<Partitioner> partitioner = StageAccess::new_partitioner(backend, stage);
  StageAccess::attach(*partitioner, context);
  with_context([] { return "pre_partition()"; },
               [&] { partitioner->pre_partition(graph, options); });

  const Candidates candidates = select_candidates(*partitioner, context, reserved, mode.training);
  int earlier = 0;  // Numbering goes on from those of earlier stages and calls.
  for (const Node& node : graph.nodes()) {
    if (node.subgraph() != nullptr && node.subgraph()->backend == backend.name()) ++earlier;
    if (!node.is_variable() && candidates.labels[node.index()] == no_label) {
      add_reason(reasons[node.name()], candidates.reasons[node.index()]);
    }
  }

  std::vector<Cut> accepted;
  std::vector<Node> nodes;
  const bool dedup = options.get("dedup_subgraph", !mode.exportable);
  for (Cut& cut : cut_clusters(graph, acyclic_clusters(graph, candidates.labels), dedup)) {
    std::string name = fmt::format("{}_{}", backend.name(), earlier + nodes.size());
    Options attrs;
    const Verdict verdict = review(*partitioner, cut, name, graph, reserved, attrs);
    if (!verdict.accepted) {
      for (const int member : cut.members) {
        add_reason(reasons[graph.node(member).name()], verdict.reason);
      }
      continue;
    }
    nodes.push_back(Node::call({cut.body, backend.name(), stage, options, mode.weights_change},
                               std::move(name), std::vector<Value>(cut.entries.size()),
                               std::move(attrs)));
    accepted.push_back(std::move(cut));
  }

  Symbol result = accepted.empty()
                      ? graph
                      : replace_cuts(graph, accepted, nodes).infer(described_inputs(graph));
  with_context([] { return "post_partition()"; },
               [&] { partitioner->post_partition(result, options); });
  return result;
}

}  // namespace parton
