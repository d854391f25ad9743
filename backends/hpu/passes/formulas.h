// Some maps of a graph as one formula, for chains and epilogues.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace parton::hpu {

/// Step i is the map `members[i]`, and `members` is in the graph's order. Whatever else they read
/// is appended to `operands`, unless it is there. The formula has no results yet.
Formula formula_of(const Graph& graph, std::span<const int> members, std::vector<Value>& operands);

/// A name for the maps of each of the user's nodes but `skipped_origin`, such as "add + relu".
std::string names_of(const Graph& graph, std::span<const int> members, int skipped_origin = -1);

}  // namespace parton::hpu
