// Nodes that keep stock MXNet from racing on a graph with subgraphs. docs/exports.md has the
// reasons.
#pragma once

#include <string>
#include <vector>

#include "formats/symbol_json.h"

namespace parton {

/// Every node and variable that a guard adds has this attribute.
inline constexpr const char* guard_key = "__guard__";

/// The graph as MXNet can run it. `data_names` are variables that are known to be fed at each call.
Symbol with_guards(const Symbol& graph, const std::vector<std::string>& data_names);

/// Takes the guards out of one graph of a file, whose nested graphs have lost theirs already.
/// Returns how many variables went, which its node feeds after the others.
int strip_guards(std::vector<RawNode>& nodes, std::vector<Value>& heads);

/// The one operator of a guard's subgraph, reading that node's `inputs`.
Node unwrapped(const Symbol& body, const std::vector<Value>& inputs);

}  // namespace parton
