// Cutting a backward graph, so that some gradients can be handed over before the rest is run.
#pragma once

#include <vector>

#include "runtime/differentiate.h"

namespace parton {

/// The parts share a list of values: the backward graph's arguments, then each part's outputs.
struct BackwardPart {
  BoundGraph bound{};
  TensorSpecs specs{};
  std::vector<int> arguments{};  ///< The positions of its arguments in that list.
  struct Gradient {
    int output;   ///< Among this part's outputs.
    int binding;  ///< Among the forward graph's bindings.
  };
  std::vector<Gradient> gradients{};
};

/// A part ends where the gradients of one of the groups of bindings are complete.
std::vector<BackwardPart> cut_backward(const Derivative& derivative,
                                       const std::vector<std::vector<int>>& groups);

}  // namespace parton
