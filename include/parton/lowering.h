// Lowering: decomposing operators into simpler ones, down to the core set of
// docs/core-operators.md.
#pragma once

#include <string_view>
#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

namespace parton {

/// The core operators are those whose names start with "core.".
constexpr bool is_core_operator(std::string_view name) { return name.starts_with("core."); }

/// The built-in operators that are not core and never have a lowering, sorted. A few others lack a
/// lowering for some attributes or types: docs/operators.md lists both.
PARTON_API std::vector<std::string_view> operators_without_lowering();

/// The result of lower(). It has the original's inputs and outputs, and specs on every node.
struct LoweredGraph {
  Symbol graph;
  /// For each node, the index of the original node that it came from, and is named after.
  std::vector<int> origins;
};

/// Replaces each operator that `keeps` refuses by its lowering for prediction mode, recursively.
/// Operators stay if they have no lowering, or are random or update a state in that mode. Whatever
/// `keeps` says, shape values and empty results become constants, and an operator that reads an
/// empty tensor is lowered. Equal nodes are merged. Throws unless every node has_specs().
PARTON_API LoweredGraph lower(const Symbol& graph, FunctionRef<bool(const Node&)> keeps);

/// The same, keeping the core operators.
PARTON_API LoweredGraph lower_to_core(const Symbol& graph);

}  // namespace parton
