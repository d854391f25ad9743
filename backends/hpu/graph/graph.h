// The typed graph that passes work on, between core operators and kernels.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

#include "graph/operations.h"

namespace parton::hpu {

struct Op {
  Operation operation;
  std::vector<Value> inputs;
  TensorSpecs outputs;
  std::vector<int> nodes{};       ///< The core nodes that it computes, for profiles.
  int origin = -1;                ///< The user's node that it is a part of, if any.
  bool is_constant = false;       ///< It depends on weights and literals alone.
  bool is_channels_last = false;  ///< Its result is expected to be an image in that layout.

  template <class Kind>
  Kind* as() {
    return std::get_if<Kind>(&operation);
  }
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  /// Whether it is a Map of that function.
  bool applies(Function function) const {
    return as<op::Map>() != nullptr && as<op::Map>()->function == function;
  }
  const Shape& shape() const { return outputs[0].shape; }
};

/// Where a value should be stored, so that its readers need no copy.
struct Place {
  std::optional<Layout> layout{};
  int container = -1;  ///< The concatenation or padding whose memory it is a part of, if any,
  Shape corner{};      ///< and where it starts there.
};

/// Every operation comes after those that it reads.
struct Graph {
  Value add(Op op);
  /// An operation with one output of `shape`, that is a part of `whole` and has its type.
  Value add_part(const Op& whole, Operation operation, std::vector<Value> inputs,
                 const Shape& shape);
  Value add_literal(const Tensor& elements);

  const Op& producer(Value value) const { return ops[value.node]; }
  const TensorSpec& spec(Value value) const { return producer(value).outputs[value.output]; }
  const Shape& shape(Value value) const { return spec(value).shape; }
  /// The value of a float32 literal of one element.
  std::optional<float> scalar(Value value) const;
  /// Whether a float32 value, broadcast to `whole`, varies along no other axis than `axis`.
  bool varies_only_along(Value value, const Shape& whole, int axis) const;

  /// Drops the operations that neither an output nor a check depends on.
  void prune();
  /// Builds the graph again. `rule` gets each operation, reading values of `into`, and returns the
  /// value there that stands for its first output.
  void rewrite(FunctionRef<Value(Op op, int old_index, Graph& into)> rule);

  std::vector<Op> ops{};
  std::vector<Value> outputs{};
  std::vector<std::string> written_ops{};  ///< The user's operators, by Op::origin.
  std::map<Value, Place> places{};
};

/// A value's place in a graph that was built again, where `firsts` has the new value of each old
/// operation's first output.
inline Value renumbered(Value value, const std::vector<Value>& firsts) {
  return {firsts[value.node].node, firsts[value.node].output + value.output};
}

/// Who reads each value.
class Readers {
 public:
  static constexpr int graph_output = -1;

  explicit Readers(const Graph& graph);
  /// An entry for each use.
  const std::vector<int>& of(Value value) const {
    return readers_[first_value_[value.node] + value.output];
  }
  /// The value's reader, if that is its only use.
  std::optional<int> sole(Value value) const;

 private:
  std::vector<int> first_value_;
  std::vector<std::vector<int>> readers_;
};

/// Whether the value comes from a Map and is read once, so that an op::Chain would never store it.
bool is_link_of_chain(const Graph& graph, const Readers& readers, Value value);

/// The geometry of a window that slides over an image of shape `input`, and gives one of shape
/// `output`.
Geometry geometry_of(const op::Windows& windows, const Shape& input, const Shape& output);

}  // namespace parton::hpu
