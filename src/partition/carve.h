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
  bool derived = false;  ///< The graph was derived for a recorded call.
  bool on_device = false;
  bool weights_change = false;  ///< For Subgraph::weights_change.
};

struct Carving {
  Symbol graph;  ///< With specs where the given one had, and the same variables in the same order.
  bool read_shapes;  ///< If not, the partitioner would carve the same for any shapes.
  /// Candidates::labels, if shapes could affect nothing else about the result.
  std::optional<std::vector<int>> labels{};
};

/// Partitions context.graph(), and the bodies of its loops and branches, with stage `stage` of
/// `backend`. It adds to `reasons`.
Carving carve(const Backend& backend, int stage, const StageContext& context, Reasons& reasons,
              const CarveMode& mode);

/// Whether the partitioner, asked about this graph, chooses the candidates of an earlier carving
/// that has labels. If so, carving it would give the same subgraphs.
bool selects_alike(const Backend& backend, int stage, const StageContext& context,
                   const CarveMode& mode, const Carving& earlier);

}  // namespace parton
