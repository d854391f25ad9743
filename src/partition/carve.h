// Running one partitioner over a graph.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include <parton/backend.h>

namespace parton {

/// Why each operator stayed out, by its node's name.
using Reasons = std::unordered_map<std::string, std::string>;

struct CarveMode {
  bool training = false;
  /// Only a graph that may be exported needs MXNet's default of an input for each use.
  bool exportable = true;
  bool weights_change = false;  ///< For Subgraph::weights_change.
};

/// Partitions context.graph() with stage `stage` of `backend`, and adds to `reasons`. The result
/// has specs where the graph had, and the same variables in the same order.
Symbol carve(const Backend& backend, int stage, const StageContext& context, Reasons& reasons,
             const CarveMode& mode);

}  // namespace parton
