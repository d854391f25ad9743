// Graphs.
#pragma once

#include <compare>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <parton/file_bytes.h>
#include <parton/operator.h>
#include <parton/options.h>

namespace parton {

class Symbol;
class Tensor;
struct Subgraph;

/// Tensors by name: a model's arrays, or a file's.
using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// One output of one node, by the node's index in its graph.
struct Value {
  int node = 0;
  int output = 0;
  auto operator<=>(const Value& other) const = default;
};

/// Facts about the invoke() that made a node, which the node's operator does not hold.
struct Invocation {
  const OpSchema* op = nullptr;    ///< The invoked operator, if the node has a substitute for it.
  std::optional<bool> training{};  ///< Set in a lazy graph, which may mix the modes.
  bool backward = false;           ///< Whether a backward pass of a lazy graph invoked it.
};

/// A variable, an operator applied to earlier values, or a subgraph. Immutable; the `with_`
/// functions return changed copies.
class PARTON_API Node {
 public:
  /// An input of the graph. Its op() is "null".
  static Node variable(std::string name, Options attrs = {});
  /// Throws for an unknown operator, bad attributes or the wrong number of inputs.
  static Node apply(std::string_view op, std::string name, std::vector<Value> inputs,
                    const Options& attrs = {});
  /// Makes a node that shares an existing operator object.
  static Node apply(std::shared_ptr<const Operator> op, std::string name, std::vector<Value> inputs,
                    std::string block = {}, const Invocation& invocation = {});
  /// A "_CachedOp" node. Its inputs match the body's by position; any beyond those are extra
  /// inputs, which only the backend sees.
  static Node call(Subgraph subgraph, std::string name, std::vector<Value> inputs,
                   Options attrs = {});
  /// A node of a file whose operator is not registered. It can be looked at but not run.
  static Node unknown(std::string op, std::string name, std::vector<Value> inputs, Options attrs,
                      int num_outputs, std::vector<Symbol> nested_graphs);

  /// MXNet's canonical name: `x + 1.0` is "_plus_scalar".
  const std::string& op() const;
  /// What the program invoked: op(), unless that stands in for another, as `_pure` does.
  const std::string& written_op() const;
  const Invocation& invocation() const;
  /// Only variables' names are sure to be distinct within a graph.
  const std::string& name() const;
  /// For an operator, all its attributes, defaults included, and any `__hidden__` ones.
  /// For a subgraph, the attributes that its partitioner's review() set.
  const Options& attrs() const;
  /// The path of the block that traced it, such as "encoder.0". Empty for the outermost block.
  const std::string& block() const;
  /// Its position in the graph that it was taken from.
  int index() const { return index_; }
  /// The values that it reads, by their nodes' positions in that graph.
  const std::vector<Value>& inputs() const { return inputs_; }
  int num_outputs() const;

  /// A node is exactly one of four: a variable, unknown, a kernel() or a subgraph().
  bool is_variable() const { return variable_; }
  bool is_unknown() const;
  /// Null unless the node applies a registered operator.
  const std::shared_ptr<const Operator>& kernel() const;
  /// Null unless the node is a subgraph.
  const Subgraph* subgraph() const;
  /// The graphs inside a dynamic or an unknown operator's node, such as a loop's body.
  const std::vector<Symbol>& nested_graphs() const;
  /// Which inputs are auxiliary states, inside a subgraph too.
  const std::vector<int>& state_inputs() const;
  /// Whether it draws random numbers or updates states in the given mode, inside a subgraph too.
  bool has_effects(bool training) const;
  /// Its place in the program that was traced. Random numbers are drawn and states are updated in
  /// this order, however the graph is rearranged.
  int sequence() const { return sequence_; }

  /// What a variable's `__shape__` and `__dtype__` say. By default, float32 of unknown shape.
  TensorSpec declared_spec() const;
  /// Whether Symbol::infer() has found this node's shapes and types.
  bool has_specs() const { return specs_ != nullptr; }
  /// These throw unless has_specs().
  const TensorSpecs& input_specs() const;
  const TensorSpecs& output_specs() const;
  /// After Symbol::infer(): whether the outputs, or one input, depend on parameters alone.
  bool is_constant() const { return constant_; }
  bool is_constant_input(int index) const;
  /// After Symbol::infer(): the elements of an input or an output, if it is a shape value.
  const ShapeValue& input_value(int index) const;
  const ShapeValue& output_value(int index) const;

  /// Throws for a number of inputs that the node cannot take.
  Node with_inputs(std::vector<Value> inputs) const;
  /// These copies compute what the node does. A new Symbol drops the specs of its nodes.
  Node with_name(std::string name) const;
  Node with_block(std::string path) const;
  Node with_sequence(int sequence) const;
  /// With `attrs` set on top of the present ones. Throws if the operator refuses them.
  Node with_attrs(const Options& attrs) const;
  /// Throws unless the node is a dynamic operator that takes these graphs.
  Node with_nested_graphs(const std::vector<Symbol>& graphs) const;

 private:
  friend class Symbol;
  friend PARTON_API Symbol inferred_body(const Node& node);
  struct Definition;
  struct Specs {
    TensorSpecs inputs;
    TensorSpecs outputs;
    std::vector<ShapeValue> input_values{};  // Both may stop at the last one that is known.
    std::vector<ShapeValue> output_values{};
    std::shared_ptr<const Symbol> body{};  // A subgraph's, as inference left it.
  };
  Node(Definition definition, std::vector<Value> inputs);
  Node with_new_operator(const Options& attrs, const std::vector<Symbol>& graphs) const;
  void check_input_count() const;
  const Specs& specs() const;

  std::shared_ptr<const Definition> definition_;
  std::vector<Value> inputs_;
  std::shared_ptr<const Specs> specs_;
  std::vector<bool> constant_inputs_;  // It may stop at the last one that is.
  int index_ = 0;
  int sequence_ = 0;
  bool variable_ = false;
  bool constant_ = false;
};

/// What Symbol::infer() is told about one input.
struct GraphInput {
  TensorSpec spec{.shape = Shape::unknown()};
  bool constant = false;  ///< It is a parameter, not data.
  ShapeValue value{};
};

/// An immutable graph, cheap to copy, which threads may share. Every node comes after its inputs.
class PARTON_API Symbol {
 public:
  /// A graph with no nodes.
  Symbol();
  /// Throws if a node reads a value that is not defined before it, or if two variables share a
  /// name.
  Symbol(std::vector<Node> nodes, std::vector<Value> outputs);

  /// Reads MXNet's symbol JSON, from release 0.8 on. Operators that are not registered are kept
  /// as unknown nodes.
  static Symbol load(const std::filesystem::path& file);
  static Symbol load(const FileBytes& file);
  /// Reads symbol JSON from UTF-8 text. All three throw Error for anything but a valid graph.
  static Symbol from_json(std::string_view text);
  /// Symbol JSON that MXNet 1.9.1 loads. The same graph always gives the same bytes.
  std::string to_json() const;
  /// Writes to_json() by write-then-rename.
  void save(const std::filesystem::path& file) const;

  /// The references are valid while any copy of the graph lives. A bad index throws.
  const std::vector<Node>& nodes() const;
  const Node& node(int index) const;
  const Node& producer(Value value) const { return node(value.node); }
  /// The indices of the variables, rising. This order is the graph's signature.
  const std::vector<int>& inputs() const;
  /// A value may be among them more than once, and may be a variable.
  const std::vector<Value>& outputs() const;
  /// The names that name_of() gives, in the order of inputs() and of outputs().
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;
  /// The names of the variables that are auxiliary states, such as BatchNorm's statistics.
  std::vector<std::string> state_names() const;
  /// A variable's name, or one such as "conv0_output" or "split0_output1".
  std::string name_of(Value value) const;
  /// Throws unless the producer has_specs().
  const TensorSpec& spec_of(Value value) const;

  /// This graph with shapes and types on its nodes, given one entry for each input. Operators
  /// settle the shapes of their parameters; nodes that depend on what stays unknown get no specs.
  /// Throws, naming block, operator and shapes, if a node cannot take its inputs.
  Symbol infer(std::span<const GraphInput> inputs) const;
  /// Like infer(), but a node whose shapes cannot be found is an error too.
  Symbol infer_all(std::span<const GraphInput> inputs) const;

  /// The graph as `backend` partitions it, with `options` as its kwargs. `arrays` holds whichever
  /// parameters and sample inputs there are, from which shapes are inferred; `data_names` says
  /// which are samples, by default those named "data", "data0", "data1", ... Arrays that passes
  /// add or change are stored in `arrays`, unless the call fails.
  Symbol optimize_for(std::string_view backend, TensorMap& arrays, const Options& options = {},
                      const std::optional<std::vector<std::string>>& data_names = {}) const;
  /// For arrays that must not change. Throws if a graph pass tries to add or change one.
  Symbol optimize_for(std::string_view backend, const TensorMap& arrays,
                      const Options& options = {},
                      const std::optional<std::vector<std::string>>& data_names = {}) const;

 private:
  struct Data;
  bool is_inferred_for(std::span<const GraphInput> given) const;
  Symbol run_inference(std::span<const GraphInput> given, bool require_all) const;

  std::shared_ptr<const Data> data_;
};

/// What a subgraph node holds. It keeps its body, so it runs where its backend is missing.
struct Subgraph {
  Symbol body{};
  std::string backend{};        ///< Empty if the file that it came from named none.
  int stage = 0;                ///< Which of the backend's partitioners and passes carved it.
  Options options{};            ///< The kwargs of the call that carved it.
  bool weights_change = false;  ///< Carved for training, so its weights change between calls.
  bool in_body = false;         ///< It was carved in a loop or a branch, and is exported flat.
  bool had_effects = false;     ///< Random keys and new states were added to it after carving.
};

}  // namespace parton
