// Walks a core graph, and gives the rules of import.cc what they need to build the typed graph.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include <parton/recipe.h>

#include "graph/constants.h"
#include "graph/graph.h"

namespace parton::hpu {

class Importer {
 public:
  /// Adds the operations for one core node, and returns the value of its first output.
  using NodeRule = Value (*)(Importer& to, const Node& node);

  Importer(const CompileRequest& request, bool weights_are_fixed, NodeRule rule);
  Graph run() &&;

  /// In the core graph.
  const Node& producer(Value value) const { return core_.producer(value); }
  /// The typed graph's value for one of the core graph. A constant is imported at its first use.
  Value value_of(Value value);
  /// The same for a kernel that needs it without gaps. A strided view of a constant is folded, so
  /// that no launch has to copy it.
  Value dense_value_of(Value value);
  std::vector<Value> inputs_of(const Node& node);

  /// Adds an operation that computes `node`, or a part of it. What is left out is the node's own.
  Value add(const Node& node, Operation operation, std::vector<Value> inputs, TensorSpecs outputs);
  Value add(const Node& node, Operation operation, std::vector<Value> inputs) {
    return add(node, std::move(operation), std::move(inputs), node.output_specs());
  }
  Value add(const Node& node, Operation operation) {
    return add(node, std::move(operation), inputs_of(node));
  }
  /// The same between casts, for the kernels that know float32 and int64 alone.
  Value add_in_working_types(const Node& node, Operation operation);
  Value cast(const Node& node, Value x, DType dtype);
  /// An op::RoundRows of the layer's data. Layers that read one value, as attention's three
  /// projections do, share it.
  Value rows_rounded(const Node& layer, Index group_size);

  Graph graph;

 private:
  void import(const Node& node);
  Value folded(Value value);

  const CompileRequest& request_;
  const Symbol& core_;
  NodeRule rule_;
  Constants constants_;
  std::vector<bool> channels_last_;
  // By the core graph's values.
  std::map<Value, Value> values_;
  std::map<Value, Value> dense_values_;
  std::map<std::pair<Value, Index>, Value> rounded_rows_;
};

}  // namespace parton::hpu
