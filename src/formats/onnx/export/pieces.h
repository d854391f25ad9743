// One node, lowered until ONNX can spell its parts.
#pragma once

#include <vector>

#include <parton/symbol.h>

namespace parton::onnx::exporting {

/// A small graph with specs. Its values count the node's inputs first, and then its own nodes.
struct Pieces {
  int num_inputs = 0;
  std::vector<Node> nodes{};
  std::vector<Value> outputs{};
};

/// An operator that has neither a spelling nor a lowering stays. If the node draws random numbers,
/// its key is one more input. Unless `with_checks` is set, a check is replaced by its input.
Pieces pieces_of(const Node& node, bool with_checks);

/// The attribute of core.check that may differ between probes in any way.
inline constexpr const char* message_key = "message";

bool draws_random_numbers(const Node& node);

/// Whether the two compute the same, but for steps that move no element. A lowering leaves those
/// out for some shapes, such as a batch of 1.
bool compute_the_same(const Pieces& a, const Pieces& b);

}  // namespace parton::onnx::exporting
