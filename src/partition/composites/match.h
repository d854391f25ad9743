// Matching a composite operator, such as attention, that a graph has in pieces.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include <parton/rewrite.h>

namespace parton {

/// The nodes that a search has matched so far, and the graph that is to replace them.
class CompositeMatch {
 public:
  CompositeMatch(const Symbol& graph, const Uses& uses) : graph(graph), uses(uses) {}

  const Node& source(const Node& node, int input) const {
    return graph.producer(node.inputs()[input]);
  }
  /// Adds the node to the match if it is `op`.
  bool take(const Node& node, std::string_view op);
  /// The value of a constant of one element.
  static std::optional<double> scalar(const Node& node);
  /// The value that the composite gives.
  Value result() const { return {*nodes.rbegin()}; }
  /// Whether nothing but the result is read from outside.
  bool is_self_contained() const;

  // These add nodes to the replacement, and return their values there.
  Value operand(Value outer);
  Value add(std::string_view op, std::vector<Value> inputs, const Options& attrs = {});
  Value filled(const Shape& shape, double value, DType dtype);

  const Symbol& graph;
  const Uses& uses;
  std::set<int> nodes;
  std::vector<Node> replacement;  ///< Its last node gives the result.
  /// The values of `graph` that the replacement's variables stand for.
  std::vector<Value> operands;
};

/// Each tries to match its composite at one node, and returns whether `match` is complete.
bool match_normalization(CompositeMatch& match, const Node& quotient, int side);
bool match_attention(CompositeMatch& match, const Node& product);

}  // namespace parton
