// Moving nodes from one graph into another.
#pragma once

#include <span>
#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

namespace parton {

/// Looks `values` up in a table that holds something for each output of each node.
template <class T>
std::vector<T> outputs_at(const std::vector<std::vector<T>>& by_node,
                          const std::vector<Value>& values) {
  std::vector<T> found;
  found.reserve(values.size());
  for (const Value value : values) found.push_back(by_node[value.node][value.output]);
  return found;
}

/// The values with each node's index replaced by its entry in `new_index`.
std::vector<Value> renumbered(std::vector<Value> values, const std::vector<int>& new_index);

/// Replays `graph` into another one, where `inputs` stand for its variables. `add` gets each
/// operator, reading the other graph's values, and returns its outputs there.
std::vector<Value> splice(const Symbol& graph, std::span<const Value> inputs,
                          FunctionRef<std::vector<Value>(const Node&)> add);

/// Some nodes of a graph as a graph of their own.
struct Excerpt {
  Symbol graph;
  std::vector<Value> sources;  ///< For each of its inputs, the value that it stands for.
};
/// `members` are keyed by their index in the whole graph. Any other value that they read, or that
/// `outputs` lists, becomes a variable.
Excerpt excerpt(const std::map<int, Node>& members, const std::vector<Value>& outputs,
                FunctionRef<std::string(Value)> name_of);

/// For each node, its place in the program that was traced. A node that no block traced follows its
/// inputs, and a subgraph has the place of its last operator. Ties go by index.
std::vector<int> program_places(const Symbol& graph);

/// The same graph with its operators in the order in which they were traced.
Symbol in_program_order(const Symbol& graph);

/// The graph of the nodes that `keep` marks. Those must include every node that they or the outputs
/// read.
Symbol keep_nodes(const Symbol& graph, const std::vector<bool>& keep);
Symbol keep_nodes(std::span<const Node> nodes, const std::vector<Value>& outputs,
                  const std::vector<bool>& keep);

}  // namespace parton
