// Which of a graph's nodes are converted, and in what order.
#pragma once

#include <vector>

#include "formats/onnx/messages.h"

namespace parton::onnx {

/// The nodes that the values of these names need, each after those that it reads, and otherwise
/// in the file's order. Throws for a cycle, and for a name that two nodes give.
std::vector<const NodeMessage*> needed_nodes(const GraphMessage& graph, const Names& outputs);

Names names_of(const std::vector<Port>& ports);

}  // namespace parton::onnx
