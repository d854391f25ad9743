// Constants whose shape a file leaves open, such as a recurrent network's first state.
#pragma once

#include <span>

#include <parton/symbol.h>

namespace parton {

/// Whether an operator without inputs has an extent of -1 in its `shape`.
bool has_open_extents(const Symbol& graph);

/// The graph with each such extent replaced by one that fits `inputs`, where one can be found.
/// Nodes keep their indices.
Symbol settle_open_extents(const Symbol& graph, std::span<const GraphInput> inputs);

}  // namespace parton
