// What a step has claimed, and what it has left out.
#pragma once

#include <string>
#include <unordered_set>

#include "partition/backend_options.h"
#include "partition/carve.h"

namespace parton {

using NameSet = std::unordered_set<std::string>;

/// The names of the subgraph nodes. Like the functions below, it looks into loops and branches too.
NameSet subgraph_names(const Symbol& graph);

/// Sets the report's `subgraphs` and `left_out`, which may hold what passes have declined. Compiles
/// the subgraphs that are named in `fresh` and have specs, to list their kernels.
void describe_carving(PartitionReport& report, const Symbol& graph, const NameSet& fresh,
                      Reasons& reasons);

struct Exemptions {
  /// Some node is unclaimed only because it reads an empty tensor.
  bool for_empty_tensors = false;
};
/// Throws for the nodes that `strict` does not allow outside the subgraphs.
Exemptions require_all_claimed(const Symbol& graph, const ReservedOptions& reserved,
                               Reasons& reasons);

/// Throws the error of `strict`, unless `nodes` is empty. `how` completes "nodes were left ...".
void require_none_left(const std::vector<PartitionReport::NodeEntry>& nodes, std::string_view how);

}  // namespace parton
