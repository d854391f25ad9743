// Queries on graphs.
#pragma once

#include <string>
#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

namespace parton {

/// Marks a variable as an auxiliary state even though no operator updates it.
inline constexpr const char* state_key = "__aux__";

/// Counts this thread's reads of nodes' specs. A change across a backend's hook shows that its
/// answer may depend on shapes.
inline thread_local unsigned long shape_reads = 0;

/// For each node, whether it is a variable that holds an auxiliary state.
std::vector<bool> state_variables(const Symbol& graph);

/// The variables that are named "data", "data0", "data1", ..., as Gluon names a block's arguments.
std::vector<std::string> inputs_named_data(const Symbol& graph);

/// The graph without the operators that reach neither an output nor an effect. Variables stay.
Symbol remove_dead_nodes(const Symbol& graph);

/// A copy of a subgraph node with another body. The copy has no block or sequence number.
Node with_body(const Node& node, Symbol body);

/// For each node, whether an output of the graph depends on it.
std::vector<bool> reaches_outputs(const Symbol& graph);
/// The same for nodes that are not a graph yet.
std::vector<bool> reaches_outputs(std::span<const Node> nodes, std::span<const Value> outputs);

/// Marks in `needed` everything that its marked nodes depend on.
void mark_ancestors(const Symbol& graph, std::vector<bool>& needed);

/// The nodes that the outputs depend on, in MXNet's order: depth-first, each after its inputs.
std::vector<int> depth_first_order(const Symbol& graph);

/// The positions of a body's inputs in depth-first order, which is how MXNet matches them to the
/// subgraph node's.
std::vector<int> depth_first_inputs(const Symbol& body);

/// A node's inputs as a file lists them: for a subgraph, by depth_first_inputs(), then the extras.
std::vector<Value> inputs_in_file_order(const Node& node);

/// Visits every node, those inside subgraphs and unknown operators too.
void visit_nested(const Symbol& graph, FunctionRef<void(const Node&)> visit);
/// Whether `test` holds for any node that visit_nested() visits.
bool any_nested(const Symbol& graph, FunctionRef<bool(const Node&)> test);

/// The node's operator if it is a dynamic one, and otherwise null.
const DynamicOperator* as_dynamic(const Node& node);
bool has_dynamic_nodes(const Symbol& graph);

/// A copy of the node with the specs that follow from these inputs.
Node inferred_alone(const Node& node, std::span<const GraphInput> inputs);

/// Throws one error that lists every operator of the graph that is not registered.
void require_known_operators(const Symbol& graph);

/// The inputs of a node that has_specs(), in the form that inference of its body takes.
std::vector<GraphInput> inputs_of(const Node& node);

/// The inputs of an inferred graph, with the shapes that were given or that inference found.
std::vector<GraphInput> inputs_of(const Symbol& graph);
/// All that inference has found out about a value.
GraphInput describe(const Symbol& graph, Value value);

/// Whether any node draws random numbers or updates states in that mode.
bool has_effects(const Symbol& graph, bool training);
/// Whether the node has effects in either mode.
inline bool may_have_effects(const Node& node) {
  return node.has_effects(false) || node.has_effects(true);
}
/// The inputs that `op` updates as states, in the mode that `behavior` is for.
inline std::vector<int> updated_inputs(const Operator& op, const Behavior& behavior) {
  return behavior.updates_state ? op.state_inputs() : std::vector<int>();
}
/// For a lazy graph: whether any operator was invoked in training mode or by a backward pass.
bool was_invoked_for_training(const Symbol& graph);
/// The positions of the inputs whose elements a shape rule of the graph depends on.
std::vector<int> shape_inputs_of(const Symbol& graph);
/// Whether all the node's outputs are shape values, so that it need not run.
bool gives_shape_values(const Node& node);

/// Whether any input has no elements. False for a node without specs.
bool reads_empty_tensor(const Node& node);

/// The default name of a node with this operator: "plus_scalar" for "_plus_scalar".
std::string name_of_node(const std::string& op);

/// Where a node is, for a message: its block's path, or its name if no block traced it.
std::string location_of(const Node& node);

}  // namespace parton
