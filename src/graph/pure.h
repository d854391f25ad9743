// Removing effects from graphs: random keys become inputs, and new states become outputs.
#pragma once

#include <memory>
#include <vector>

#include <parton/symbol.h>

namespace parton {

/// The effects that the caller of a pure graph must apply itself, in the program's order.
struct Effects {
  struct Update {
    int sequence;
    int input;  ///< The graph's input that holds the state.
    double momentum;
  };

  /// The sequence number of each random key. The keys are the graph's last inputs.
  std::vector<int> draws{};
  /// The graph's last outputs are the new values to blend into these states.
  std::vector<Update> updates{};
};

struct PureGraph {
  Symbol graph;
  Effects effects{};
};

inline TensorSpec key_spec() { return {{1}, DType::int64}; }

/// `graph` as it acts in one mode, with specs where it had them. Each operator with effects becomes
/// `_pure`, inside subgraphs too. Throws for a dynamic operator with effects.
PureGraph make_pure(const Symbol& graph, bool training);

/// make_pure() for one node, which keeps its specs. The inputs of the result refer to no graph, but
/// those that were equal still are.
Node pure_form(const Node& node, bool training);

/// make_pure() for one operator: its key is one more input, and each new state one more output.
std::shared_ptr<const Operator> as_pure_function(const Operator& op, bool training);

/// Whether the node is the pure form of a random operator.
bool reads_random_key(const Node& node);

}  // namespace parton
