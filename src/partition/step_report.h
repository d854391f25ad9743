// What a step has claimed, and what it has left out.
#pragma once

#include <string>
#include <unordered_set>

#include "partition/backend_options.h"
#include "partition/carve.h"

namespace parton {

using NameSet = std::unordered_set<std::string>;

/// All three functions look into the bodies of loops and branches too.
NameSet subgraph_names(const Symbol& graph);

/// Compiles the subgraphs that are named in `fresh` and have specs, to list their kernels.
PartitionReport make_report(const Symbol& graph, const NameSet& fresh, Reasons& reasons);

struct Exemptions {
  bool for_empty_tensors = false;  ///< A node may stay out only because it reads one.
};
/// Throws for the nodes that `strict` does not allow outside the subgraphs.
Exemptions require_all_claimed(const Symbol& graph, const ReservedOptions& reserved,
                               Reasons& reasons);

}  // namespace parton
