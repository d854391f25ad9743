// What the reader and the writer of MXNet's symbol JSON share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <parton/symbol.h>

namespace parton {

/// A node as a file gives it, before any operator is looked up.
struct RawNode {
  std::string op;
  std::string name;
  Options attrs{};
  std::vector<Value> inputs{};
  std::vector<Symbol> graphs{};
};

inline constexpr int current_mxnet_version = 10901;

struct FileDialect {
  int mxnet_version = 800;
  bool numpy_shapes = false;  ///< Otherwise an extent of 0 means "not known".
};

/// Brings the nodes of an older file to the meaning that they have in MXNet 1.9.1. It may append
/// variables.
void upgrade_nodes(std::vector<RawNode>& nodes, FileDialect dialect);

inline constexpr int max_outputs_of_node = 1 << 16;

/// The graph of what `heads` depend on, in MXNet's order. The outermost one also keeps the
/// variables that nothing reads. `outputs_in_file` is a running total, which has a limit.
Symbol assemble_graph(std::vector<RawNode> nodes, std::vector<Value> heads, bool outermost,
                      std::int64_t& outputs_in_file);

/// The attributes whose keys are the prefix, a name and "__", by that name.
Options attrs_under(std::string_view prefix, const Options& attrs);

/// The attribute that holds the shape which a node declares or creates, or null.
const char* declared_shape_key(std::string_view op);

/// Outside NumPy mode: the node's shape is written as (1,), but is ().
inline constexpr const char* scalar_key = "__scalar__";

/// Symbol::to_json() for a graph whose data inputs are known.
std::string symbol_json(const Symbol& source, const std::vector<std::string>& data_names);

/// Whether MXNet has to be in NumPy mode to load the graph.
bool needs_numpy_mode(const Symbol& graph);

/// On the MXNet operator that spells a check: the check's name, and what else it has of attributes.
namespace check_keys {
inline constexpr std::string_view op = "__check__";
inline constexpr std::string_view attr_prefix = "__check_attr_";
}  // namespace check_keys

// MXNet's _CachedOp refuses attributes that are not hidden, so all of Parton's are.
namespace subgraph_keys {
inline constexpr std::string_view body = "subgraph";
inline constexpr std::string_view backend = "__backend__";
inline constexpr std::string_view stage = "__stage__";
inline constexpr std::string_view option_prefix = "__option_";
inline constexpr std::string_view attr_prefix = "__attr_";
}  // namespace subgraph_keys

/// The form of symbol JSON that MXNet's extensions read and write: a subgraph's body is in
/// "subgraphs" and its annotations are plain attributes, and nodes carry their shapes.
/// Nodes are numbered in depth_first_order().
namespace extension_json {

/// `graph` is a subgraph's body if `states` is given, which names the outer auxiliary states.
std::string write(const Symbol& graph, const std::vector<std::string>* states = nullptr);
Symbol read(std::string_view text, bool numpy_shapes);

/// A subgraph's annotations: the extension's operator for it, and the names of its inputs.
inline constexpr const char* op_key = "__ext_op__";
inline constexpr const char* inputs_key = "__ext_inputs__";
/// These let a node keep its origin on the way through a pass.
inline constexpr const char* block_key = "__ext_block__";
inline constexpr const char* sequence_key = "__ext_sequence__";

/// Adds `__ext_shape__` and `__ext_dtype__`.
void describe_specs(const TensorSpecs& specs, Options& attrs);

}  // namespace extension_json

/// The operator that replaces MXNet's `Custom` with op_type T is registered as this plus T.
inline constexpr std::string_view custom_prefix = "Custom:";
/// The backend that runs the nodes of an MXNet extension's subgraph operator O is this plus O.
inline constexpr std::string_view extension_backend_prefix = "mxnet:";

}  // namespace parton
