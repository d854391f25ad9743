// Running shape rules. Eager and traced calls both come here, so they fail with the same messages.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include <parton/error.h>
#include <parton/symbol.h>

#include "graph/shape_values.h"

namespace parton {

/// A shape rule needed an input whose shape is not known.
class UnknownShapeError : public Error {
 public:
  using Error::Error;
};

/// "outer.inner", or whichever of the two is not empty.
std::string join_path(const std::string& outer, const std::string& inner);

/// Runs the rule, which may complete `inputs`. An error names the operator and the inputs.
TensorSpecs infer_outputs(const Operator& op, std::span<TensorSpec> inputs,
                          std::span<const ShapeValue> values = {});
/// The same for inputs whose shapes are all known.
TensorSpecs infer_outputs(const Operator& op, const std::vector<GraphInput>& inputs);

/// The same for the node of an operator or a subgraph, with its location in any error. Unless
/// `require_all` is set, it returns nothing if the rule needs a shape that is not known. It reads
/// `values.inputs`, and sets the other members.
std::optional<TensorSpecs> infer_node(const Node& node, TensorSpecs& inputs, bool require_all,
                                      ShapeValues& values);

/// Operator::create() for a node that carries graphs, which only a dynamic operator takes.
std::shared_ptr<const Operator> create_with_graphs(std::string_view name, const Options& attrs,
                                                   const std::vector<Symbol>& graphs);

/// While this is set, an operator without attributes ignores those that it is given, as in MXNet.
inline thread_local bool ignores_stray_attributes = false;

void check_input_count(const Operator& op, std::size_t count);

/// Whether `partial` says nothing that `full` contradicts.
bool is_compatible(const Shape& partial, const Shape& full);

}  // namespace parton
