// The nodes of MXNet's MKLDNN backend. Each holds the float operators that it stands for.
#pragma once

#include <optional>

#include "formats/symbol_json.h"

namespace parton {

/// Marks the subgraphs that the backend's nodes are read as, with the operator that each was.
inline constexpr const char* mkldnn_op_key = "__mkldnn_op__";

/// The graph with their bodies in their place, where a backend can claim them.
Symbol with_mkldnn_nodes_opened(const Symbol& graph);

/// A subgraph of what a quantized node computes, with the same inputs and outputs. Nothing unless
/// the node, which has one graph, is in a form that MXNet 1.x writes.
std::optional<Node> read_quantized_mkldnn_node(const RawNode& raw);

}  // namespace parton
