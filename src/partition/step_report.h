// What a step has claimed, and what it has left out.
#pragma once

#include <string>
#include <unordered_set>

#include "partition/backend_options.h"
#include "partition/carve.h"

namespace parton {

using NameSet = std::unordered_set<std::string>;

/// The functions that take a graph look into the bodies of loops and branches too.
NameSet subgraph_names(const Symbol& graph);

/// Sets the report's `subgraphs` and `left_out`, which may hold what passes have declined. Compiles
/// the subgraphs that are named in `fresh` and have specs, to list their kernels.
void describe_carving(PartitionReport& report, const Symbol& graph, const NameSet& fresh,
                      Reasons& reasons);

struct Exemptions {
  bool for_empty_tensors = false;  ///< A node may stay out only because it reads one.
};
/// Throws for the nodes that `strict` does not allow outside the subgraphs.
Exemptions require_all_claimed(const Symbol& graph, const ReservedOptions& reserved,
                               Reasons& reasons);

/// The error of `strict`, unless there are no such nodes. `how` says how they were left.
void require_none_left(const std::vector<PartitionReport::NodeEntry>& nodes, std::string_view how);

}  // namespace parton
