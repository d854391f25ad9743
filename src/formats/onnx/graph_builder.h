// Making a graph from a file's values, before any shape is known.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <parton/rewrite.h>
#include <parton/tensor.h>

namespace parton::onnx {

class GraphBuilder;
struct FileValue;
/// Null for an optional input that is left out.
using Operand = std::shared_ptr<const FileValue>;
using Operands = std::vector<Operand>;

/// What one of the file's names stands for.
struct FileValue {
  enum class Kind {
    literal,  ///< A small constant, which the graph spells out.
    array,    ///< Any other constant, which becomes a variable.
    extents,  ///< A few integers that follow from shapes and literals: a shape value.
    derived,  ///< It follows from those too, but may be large, or floats.
    data,
    sequence,  ///< `items`, which exist only while the file is converted.
    chunks,    ///< A sequence of unknown length: equal parts of items[0], as `chunking` says.
    nothing,   ///< An optional value that is empty.
    failed,    ///< Its node could not be converted, and that has been reported.
  };

  bool is_constant() const { return kind == Kind::literal || kind == Kind::array; }

  Kind kind = Kind::data;
  Tensor constant{};
  std::string name{};           ///< Of a constant that the file lists as an initializer.
  bool is_float = false;        ///< For certain.
  bool is_widened = false;      ///< The file has it in fewer than 8 bits.
  bool counts_extents = false;  ///< It is the shape of a shape value.
  const GraphBuilder* graph{};  ///< The one that computes it, as `value`.
  Value value{};
  Operands items{};  ///< A literal has the initializer that it is a reshape of, if any.
  Options chunking{};
};

Operand make_operand(FileValue value);
/// `name` is set for an initializer, whose floats are then trained unless there is only one.
Operand constant_operand(const Tensor& value, const std::string& name = {},
                         bool is_widened = false);
Operand integer_operand(std::int64_t value);

/// The model's graph, or a body, which takes what it reads from outside as further inputs.
class GraphBuilder {
 public:
  /// It puts the values of its variables in `arrays`.
  explicit GraphBuilder(TensorMap& arrays) : arrays_(&arrays) {}
  /// A body, for a node that has `own_inputs` before those that it takes from outside.
  explicit GraphBuilder(int own_inputs) : next_slot_(own_inputs) {}

  bool is_body() const { return arrays_ == nullptr; }
  void reserve_name(const std::string& name) { builder_.reserve_name(name); }
  /// For the nodes that follow.
  void set_name(std::string name) { name_ = std::move(name); }
  const std::string& name() const { return name_; }

  Operand add_input(Node variable, bool is_float);
  /// The body's input that stands for its node's input at `slot`.
  Operand add_slot(int slot);
  /// The same constant as a parameter, however small, if it is an initializer of floats.
  Operand as_weight(const Operand& operand);
  /// A variable of its own for an array that an operator updates in training.
  Operand add_state(const Operand& array);

  /// One of Parton's operators. On literals it is computed at once, if the results are small.
  Operands apply(std::shared_ptr<const Operator> op, const Operands& inputs);
  Operand apply(std::string_view op, const Operands& inputs, const Options& attrs = {});
  /// An operator that has a Definition, with its inputs in the file's order.
  Operands apply_defined(std::string_view op_type, const Operands& inputs, Options attrs = {},
                         int num_outputs = 1);
  /// The operand as a shape value, if it follows from shapes.
  Operand as_shape_value(const Operand& operand);
  /// The operator whose result it is, if this graph computes it.
  std::string_view producer_of(const Operand& operand) const;

  Symbol finish(const Operands& outputs, bool drops_unused_inputs = true);
  /// What a body has read from outside, in the order of their slots.
  const Operands& captures() const { return captures_; }

 private:
  FileValue::Kind kind_of(const Operand& operand) const;
  FileValue::Kind kind_of_results(const Operator& op, const Operands& inputs) const;
  Value value_of(const Operand& operand);
  Value add(Node node, bool is_derived = false);
  Value add_array(const FileValue& array);
  Operand add_formula(const Operand& derived, bool is_encoded);

  TensorMap* arrays_ = nullptr;
  int next_slot_ = 0;
  SymbolBuilder builder_;
  std::string name_;
  std::map<Operand, Value> added_;  // Arrays, and what comes from outside.
  std::map<Operand, Operand> weights_;
  std::vector<bool> is_derived_;  // By node. Literals are too.
  Operands captures_;
};

}  // namespace parton::onnx
