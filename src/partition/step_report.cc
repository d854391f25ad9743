#include "partition/step_report.h"

#include <algorithm>
#include <utility>

#include <parton/threads.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "graph/control.h"
#include "graph/pure.h"
#include "partition/recipes.h"

namespace parton {
namespace {

PartitionReport::SubgraphEntry describe_subgraph(const Node& node) {
  PartitionReport::SubgraphEntry entry{.name = node.name(),
                                       .nodes = {},
                                       .num_inputs = static_cast<int>(node.inputs().size()),
                                       .num_outputs = node.num_outputs()};
  for (const Node& inner : node.subgraph()->body.nodes()) {
    if (!inner.is_variable()) entry.nodes.push_back({inner.name(), inner.op(), inner.block()});
  }
  if (!node.has_specs()) return entry;
  if (const auto recipe = recipe_for(pure_form(node, false), num_threads())) {
    for (KernelInfo& kernel : recipe->kernels()) {
      entry.kernels.push_back(std::move(kernel.algorithm));
    }
  }
  return entry;
}

// What was excluded on purpose, what no call has to compute, and the checks of inputs may stay out.
void visit_unclaimed(const Symbol& graph, const ReservedOptions& reserved,
                     FunctionRef<void(const Node&)> visit) {
  const std::vector<bool> live = reaches_outputs(graph);
  for (const Node& node : graph.nodes()) {
    if (node.is_variable() || node.subgraph() != nullptr || node.is_constant() ||
        !live[node.index()] || reserved.excluding(node) != nullptr || is_check(node) ||
        gives_shape_values(node)) {
      continue;
    }
    if (as_control(node) == nullptr || !node.has_specs()) {
      visit(node);
      continue;
    }
    for (const Symbol& body : inferred_bodies(node)) visit_unclaimed(body, reserved, visit);
  }
}

}  // namespace

NameSet subgraph_names(const Symbol& graph) {
  NameSet names;
  visit_with_bodies(graph, [&](const Node& node, double /*runs*/) {
    if (node.subgraph() != nullptr) names.insert(node.name());
  });
  return names;
}

void describe_carving(PartitionReport& report, const Symbol& graph, const NameSet& fresh,
                      Reasons& reasons) {
  for (const PartitionReport::NodeEntry& declined : std::exchange(report.left_out, {})) {
    std::string& reason = reasons[declined.name];
    reason.insert(0, declined.reason + (reason.empty() ? "" : "; "));
  }
  double total = 0;
  visit_with_bodies(graph, [&](const Node& node, double runs) {
    const double flops = as_control(node) != nullptr ? 0 : runs * flops_of(node);
    total += flops;
    if (fresh.contains(node.name())) {
      report.subgraphs.push_back(describe_subgraph(node));
      report.subgraphs.back().share = flops;
      return;
    }
    std::string reason =
        node.subgraph() != nullptr ? "it is a subgraph from an earlier step" : reasons[node.name()];
    if (reason.empty()) reason = "no partitioner was asked about it";
    report.left_out.push_back({node.name(), node.op(), node.block(), std::move(reason)});
  });
  for (auto& subgraph : report.subgraphs) subgraph.share = total > 0 ? subgraph.share / total : 0;
}

Exemptions require_all_claimed(const Symbol& graph, const ReservedOptions& reserved,
                               Reasons& reasons) {
  Exemptions exemptions;
  std::vector<PartitionReport::NodeEntry> left;
  visit_unclaimed(graph, reserved, [&](const Node& node) {
    if (reads_empty_tensor(node)) {
      exemptions.for_empty_tensors = true;
    } else {
      left.push_back({node.name(), node.written_op(), node.block(), reasons[node.name()]});
    }
  });
  require_none_left(left, "outside the subgraphs");
  return exemptions;
}

void require_none_left(const std::vector<PartitionReport::NodeEntry>& nodes, std::string_view how) {
  constexpr std::size_t most_listed = 8;
  std::vector<std::string> listed;
  for (const auto& node : std::span(nodes).first(std::min(nodes.size(), most_listed))) {
    listed.push_back(fmt::format("'{}' ({}: {})", node.name, node.op, node.reason));
  }
  require(nodes.empty(), "strict: {} {} left {}: {}{}", nodes.size(),
          nodes.size() == 1 ? "node was" : "nodes were", how, join(listed),
          nodes.size() > most_listed ? ", ..." : "");
}

}  // namespace parton
