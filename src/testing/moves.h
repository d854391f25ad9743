// The ways to apply operators in generated cases. Random choices are made in separate statements
// or in braces, whose order of evaluation is the same with every compiler.
#pragma once

#include <functional>

#include "testing/case_builder.h"
#include "testing/comparison.h"

namespace parton::testing {

using Op = const std::string&;

/// One way to apply an operator to a value.
struct Move {
  std::string op;
  /// Throws Error where the value does not suit it.
  std::function<Terms(CaseBuilder& builder, Op op, const Term& x)> make;
  int least_rank = 1;
  int most_rank = 4;
  bool positive_input = false;
  int weight = 1;  ///< How often random graphs take it. It is 0 if rounding could make it jump.
};
const std::vector<Move>& moves();

/// A core operator, and what docs/core-operators.md promises of it.
struct CoreMove {
  Move move;
  std::vector<DType> types;
  Accuracy accuracy;
  std::vector<double> special_values{};  ///< Those for which its result is defined.
  double low = -2;                       ///< The range of its first operand.
  double high = 2;
  std::string variety{};  ///< Tells an operator's moves apart.

  std::string label() const { return move.op + variety; }
};
const std::vector<CoreMove>& core_moves();

}  // namespace parton::testing
