// ONNX's branches and loops, whose shapes may differ from branch to branch and from step to step.
#pragma once

#include <vector>

#include <parton/symbol.h>

namespace parton::onnx {

/// Its inputs are the condition, and whatever its two graphs read.
inline constexpr const char* if_operator = "onnx.If";
/// Its inputs are the most steps, the first step's number, the condition, the states, and whatever
/// else its graph reads. That graph gives the next condition, the next states, and what is stacked.
inline constexpr const char* loop_operator = "onnx.Loop";

/// On a variable of such a graph: which of the node's inputs it stands for.
inline constexpr const char* slot_key = "__slot__";
/// For each input of the graph. Throws unless all are below `count`.
std::vector<int> slots_of(const Symbol& graph, int count);

}  // namespace parton::onnx
