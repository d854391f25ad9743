// Deriving a graph's backward graph.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/pure.h"
#include "tensor/autograd/tape.h"
#include "tensor/tracing/bound_graph.h"

namespace parton {

struct DerivativeRequest {
  BoundGraph bound;
  TensorSpecs arguments;
  bool training;
  std::vector<bool> needed;  ///< For each binding, whether it wants a gradient.
  std::set<std::string> unrolled_layers{};
};

/// A forward and a backward graph, for one set of shapes and one mode. Neither has subgraphs.
struct Derivative {
  /// A pure graph. Its arguments are the original ones, then the random keys. Its outputs are the
  /// original ones, the new states, and then the values that the backward graph reads.
  BoundGraph forward;
  TensorSpecs forward_specs;
  Effects effects;
  Reach reach;  ///< From the original outputs to the bindings.

  BoundGraph backward;
  bool lacks_a_gradient = false;  ///< Some operator has no gradient, so `backward` must not run.
  TensorSpecs backward_specs;
  struct Source {
    enum class Kind { saved, head_gradient } kind;
    int index;      ///< Among the forward graph's outputs.
    Value saved{};  ///< In the forward graph. It is the same in all derivatives of one request.
  };
  std::vector<Source> sources;  ///< For each argument of the backward graph.
  /// For each output of the backward graph, the binding whose gradient it is.
  std::vector<int> bindings;
};

/// With a gradient for every output. Its forward graph saves every value that a backward graph from
/// the overload below can read.
Derivative differentiate(const DerivativeRequest& request);
/// With gradients for some outputs alone. Throws if an operator on their way has no gradient.
Derivative differentiate(const DerivativeRequest& request, const std::vector<bool>& used_outputs);

/// The saved values that the forward graph computes from data.
std::vector<Value> saved_activations(const Derivative& derivative);

/// For some of the saved activations, their axes from the outermost in memory to the innermost.
using SavedLayouts = std::map<Value, Shape>;
/// Has the forward graph transpose those values, and the backward graph transpose them back.
void save_in_layouts(Derivative& derivative, const SavedLayouts& layouts);

}  // namespace parton
