// Recognizing a composite core operator that a model spells out.
#pragma once

#include <vector>

#include <parton/lowering.h>

namespace parton {

/// Replaces each LayerNorm, RMSNorm and attention that is written in pieces by its core operator,
/// if `takes` accepts that node. `inputs` describe the graph's variables. Returns, for each node of
/// the new graph, the user's nodes that it stands for.
std::vector<std::vector<int>> recognize_composites(LoweredGraph& lowered,
                                                   std::span<const GraphInput> inputs,
                                                   FunctionRef<bool(const Node&)> takes);

}  // namespace parton
