// What lower() shares with those who judge or change its results.
#pragma once

#include <vector>

#include <parton/lowering.h>

namespace parton {

/// Visits the nodes that lower() would make of this one, without building their graph.
void visit_lowered(const Node& node, FunctionRef<bool(const Node&)> keeps,
                   FunctionRef<void(const Node&)> visit, int depth = 0);

/// For each node of a lowered graph, whether it stays. A check does even if only the shape of its
/// result is used, as that of a loss is by a backward pass.
std::vector<bool> needed_after_lowering(const Symbol& graph);

}  // namespace parton
