// Deriving a graph's backward graph.
#pragma once

#include <optional>
#include <vector>

#include "tensor/autograd/tape.h"
#include "tensor/tracing/bound_graph.h"

namespace parton {

struct DerivativeRequest {
  BoundGraph bound;
  std::vector<GraphInput> inputs;
  bool training;
  std::vector<bool> needed;  ///< For each binding, whether it wants a gradient.
};

/// A forward and a backward graph, for one set of shapes and one mode. Neither has subgraphs.
struct Derivative {
  /// Its outputs are the original ones, then the values that the backward graph reads.
  BoundGraph forward;
  Reach reach;  ///< From the original outputs to the bindings.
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
  bool lacks_a_gradient = false;  ///< An operator has none, so `backward` must not run.
  TensorSpecs backward_specs;
  struct Source {
    enum class Kind { saved, head_gradient, random_key } kind;
    int index;      ///< Among the forward graph's outputs, the original outputs, or the draws.
    Value saved{};  ///< It names the same value in all derivatives of one request.
  };
  std::vector<Source> sources;  ///< For each argument of the backward graph.
  std::vector<int> bindings;    ///< For each of its outputs: whose gradient that is.
};

/// With a gradient for every output. It saves all that the next function's backward graphs read.
Derivative differentiate(const DerivativeRequest& request);
/// With gradients for some outputs alone. Throws if an operator on their way has no gradient.
Derivative differentiate(const DerivativeRequest& request, const std::vector<bool>& used_outputs);

/// The same, but the images that the forward graph saves are transposed to channels-last, and the
/// backward graph transposes them back. Nothing if it saves none.
std::optional<Derivative> with_images_saved_channels_last(Derivative derivative);

}  // namespace parton
