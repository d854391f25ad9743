// One step of lowering: one operator as a graph of simpler ones.
#pragma once

#include <optional>
#include <span>

#include <parton/symbol.h>

namespace parton {

/// The lowering of `op` for these inputs, with specs on its nodes, or nothing if it has none. Its
/// variables are the operator's inputs, and then its key if it is random in this mode. Its outputs
/// are the operator's, and then any new states.
std::optional<Symbol> lowering_of(const Operator& op, std::span<const GraphInput> inputs,
                                  bool training);

class Trace;
/// Adds an argument to `trace` for each input. Those listed in `shape_inputs` carry their shape
/// values.
Tensors add_operands(Trace& trace, std::span<const GraphInput> inputs,
                     const std::vector<int>& shape_inputs);

/// The attributes of the `core.constant` that gives these elements.
Options constant_attrs(const Tensor& elements);

}  // namespace parton
