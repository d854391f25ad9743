// The parts of lower() that partitioning uses too.
#pragma once

#include <vector>

#include <parton/lowering.h>

namespace parton {

/// Visits the nodes that lower() would make of this one, without building their graph.
void visit_lowered(const Node& node, FunctionRef<bool(const Node&)> keeps,
                   FunctionRef<void(const Node&)> visit, int depth = 0);

/// For each node of a lowered graph, whether to keep it. A `core.check` is kept even if no output
/// depends on it, as when a backward pass uses only the shape of a loss.
std::vector<bool> needed_after_lowering(const Symbol& graph);

}  // namespace parton
