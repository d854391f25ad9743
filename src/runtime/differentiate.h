// Deriving a graph's backward graph.
#pragma once

#include <optional>
#include <vector>

#include "tensor/bound_graph.h"

namespace parton {

/// A forward and a backward graph, for one set of shapes and one mode. Neither has subgraphs.
struct Derivative {
  /// Its outputs are the original ones, then the values that the backward graph reads.
  BoundGraph forward;
  int random_draws = 0;
  /// It updates no state itself, so that a backend can take all of it. Later outputs are what it
  /// observed for these, in the program's order.
  struct StateUpdate {
    std::shared_ptr<Cell> cell;
    int output;
    double momentum;
  };
  std::vector<StateUpdate> state_updates;

  BoundGraph backward;
  TensorSpecs backward_specs;
  struct Source {
    enum class Kind { saved, head_gradient, random_key } kind;
    int index;  ///< Among the forward graph's outputs, the original outputs, or the draws.
  };
  std::vector<Source> sources;  ///< For each argument of the backward graph.
  std::vector<int> bindings;    ///< For each of its outputs: whose gradient that is.
};

/// The same, but the images that the forward graph saves are transposed to channels-last, and the
/// backward graph transposes them back. Nothing if it saves none.
std::optional<Derivative> with_images_saved_channels_last(Derivative derivative);

/// `needed` says, for each binding, whether it wants a gradient.
Derivative differentiate(const BoundGraph& bound, const TensorSpecs& arguments, bool training,
                         const std::vector<bool>& needed);

}  // namespace parton
