// Tools for looking at graphs and for making changed ones.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

namespace parton {

/// Who reads each node's outputs. It keeps no reference to the graph, and throws for a node or a
/// value that the graph does not have.
class PARTON_API Uses {
 public:
  explicit Uses(const Symbol& graph);

  /// The nodes that read any output of `node`, each once, in ascending order.
  const std::vector<int>& consumers(int node) const;
  /// How many inputs of nodes, and outputs of the graph, are this value.
  int count(Value value) const;
  /// The node that reads `value`, if that is the value's one and only use.
  std::optional<int> sole_consumer(Value value) const;

 private:
  int number_of(Value value) const;

  std::vector<std::vector<int>> consumers_;
  std::vector<int> first_value_;
  std::vector<int> counts_;
  std::vector<int> last_reader_;
};

/// Collects the nodes of a new graph, and keeps their names distinct.
class PARTON_API SymbolBuilder {
 public:
  /// A builder that was moved from may only be assigned to or destroyed.
  SymbolBuilder();
  SymbolBuilder(SymbolBuilder&&) noexcept;
  SymbolBuilder& operator=(SymbolBuilder&&) noexcept;
  ~SymbolBuilder();

  /// Appends `node`, under a numbered name if its own is taken, and returns its first output.
  Value add(Node node);
  /// Appends `node` and returns all its outputs.
  std::vector<Value> add_all(Node node);
  /// Keeps a name for a variable that will be added later.
  void reserve_name(const std::string& name);
  /// Valid until the next node is added. Throws unless `index` is below size().
  const Node& node(int index) const;
  int size() const;

  /// The graph of the nodes so far, to which more may be added. Throws as Symbol's constructor
  /// does.
  Symbol build(std::vector<Value> outputs) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// The values that replace a node's outputs, or nothing to keep the node.
using Replacement = std::optional<std::vector<Value>>;

/// Decides what becomes of one node. `node` reads values of the new graph, in `builder`, to which
/// the rule may add nodes; its index() and specs are those that it had in the old graph.
using RewriteRule = FunctionRef<Replacement(const Node& node, SymbolBuilder& builder)>;

/// Applies `rule` to every node in order, then drops the operators that no output, state update or
/// random draw depends on. Throws if a replacement has another number of values than its node.
PARTON_API Symbol rewrite(const Symbol& graph, RewriteRule rule);

/// The graph with every subgraph node, at any depth, replaced by its body.
PARTON_API Symbol flatten_subgraphs(const Symbol& graph);

/// The part of the graph that computes these nodes, with them as its outputs. A name such as
/// "split0_output1" picks one of a node's outputs. A subgraph that holds a named node is replaced
/// by its body.
PARTON_API Symbol up_to_nodes(const Symbol& graph, const std::vector<std::string>& names);

/// The estimated arithmetic of a node that has_specs(), or 0. For a subgraph, that of its body.
PARTON_API double flops_of(const Node& node);

/// The body of a subgraph node, with the shapes that follow from the node's inputs, if known.
PARTON_API Symbol inferred_body(const Node& node);

}  // namespace parton
