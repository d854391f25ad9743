// The one treatment of effects: random keys become inputs, and new states become outputs.
#pragma once

#include <memory>
#include <vector>

#include <parton/symbol.h>

namespace parton {

/// What the caller of a pure graph does in the graph's place, in the program's order.
struct Effects {
  struct Update {
    int sequence;
    int input;  ///< The graph's input that holds the state.
    double momentum;
  };

  std::vector<int> draws{};       ///< The sequence number of each key. They are the last inputs.
  std::vector<Update> updates{};  ///< The last outputs are what was observed for these states.
};

struct PureGraph {
  Symbol graph;
  Effects effects{};
};

inline TensorSpec key_spec() { return {{1}, DType::int64}; }

/// `graph` as it acts in one mode, with specs where it had them. Each operator with effects becomes
/// `_pure`, inside subgraphs too. Throws for a dynamic operator with effects.
PureGraph make_pure(const Symbol& graph, bool training);

/// The same for one node, with its specs. Its inputs mean nothing, but those that were equal still
/// are.
Node pure_form(const Node& node, bool training);

/// The same for one operator: its key is one more input, and each new state one more output.
std::shared_ptr<const Operator> as_pure_function(const Operator& op, bool training);

/// Whether the node is the pure form of a random operator.
bool reads_random_key(const Node& node);

}  // namespace parton
