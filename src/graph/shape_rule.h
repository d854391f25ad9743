// The one way in which shape rules are run, so that eager and traced calls fail alike.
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

/// The same for an operator's or a subgraph's node, with its location in any error. Unless
/// `require_all` is set, it returns nothing where an input's shape is needed but not known. It
/// reads the inputs' entries of `values`, if there are any, and sets the outputs'.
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
