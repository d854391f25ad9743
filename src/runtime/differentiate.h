// Deriving a graph's backward graph.
#pragma once

#include <vector>

#include "tensor/bound_graph.h"

namespace parton {

/// A forward and a backward graph, for one set of shapes and one mode. Neither has subgraphs.
struct Derivative {
  /// Its outputs are the original ones, then the values that the backward graph reads.
  BoundGraph forward;
  int random_draws = 0;

  BoundGraph backward;
  TensorSpecs backward_specs;
  struct Source {
    enum class Kind { saved, head_gradient, random_key } kind;
    int index;  ///< Among the forward graph's outputs, the original outputs, or the draws.
  };
  std::vector<Source> sources;  ///< For each argument of the backward graph.
  std::vector<int> bindings;    ///< For each of its outputs: whose gradient that is.
};

/// `needed` says, for each binding, whether it wants a gradient.
Derivative differentiate(const BoundGraph& bound, const TensorSpecs& arguments, bool training,
                         const std::vector<bool>& needed);

}  // namespace parton
