// Chains of elementwise functions in one pass over memory. A chain of none is a copy, which is how
// layouts change.
#pragma once

#include <string>
#include <vector>

#include "program.h"

namespace parton::hpu {

/// A value that has not been stored: a view, or a function of other expressions.
struct Expression {
  Expression(const View& view) : view(view) {}
  Expression(Function function, std::vector<Expression> arguments, std::string name = "")
      : function(function), arguments(std::move(arguments)), name(std::move(name)) {}

  /// The functions and views in it.
  int size() const;

  View view{};  ///< Broadcast to the shape of the result.
  Function function = Function::identity;
  std::vector<Expression> arguments{};
  std::string name{};  ///< Of the operator, for describe().
  int node = -1;       ///< The subgraph's node whose result the function gives, if any.
};

/// The most that an expression's size() may be.
inline constexpr int max_expression_size = 32;

void add_elementwise(Program& program, const Expression& expression, const View& output);

}  // namespace parton::hpu
