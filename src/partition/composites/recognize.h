// Recognizing a composite core operator that a model spells out.
#pragma once

#include <vector>

#include <parton/lowering.h>

namespace parton {

/// Replaces each LayerNorm, RMSNorm and attention that is spelled out by its core operator, if
/// `takes` accepts that node. Returns for each node of the new graph the origins of all that it
/// stands for. `inputs` describe its variables.
std::vector<std::vector<int>> recognize_composites(LoweredGraph& lowered,
                                                   std::span<const GraphInput> inputs,
                                                   FunctionRef<bool(const Node&)> takes);

}  // namespace parton
