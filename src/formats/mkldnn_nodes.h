// The quantized nodes of MXNet's MKLDNN backend. Each holds the float operators that it stands for.
#pragma once

#include <optional>

#include "formats/symbol_json.h"

namespace parton {

/// A subgraph of what the node computes, with the same inputs and outputs. Nothing unless the node,
/// which has one graph, is in a form that MXNet 1.x writes.
std::optional<Node> read_quantized_mkldnn_node(const RawNode& raw);

}  // namespace parton
