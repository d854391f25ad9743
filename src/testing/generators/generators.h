// Generators, which add an operator with random attributes and operands to a test case. They draw
// random choices in separate statements or in braces, whose order of evaluation is the same with
// every compiler.
#pragma once

#include <functional>

#include "testing/case_builder.h"
#include "testing/comparison.h"

namespace parton::testing {

using Op = const std::string&;

/// Applies one operator to a value `x`.
struct NodeGenerator {
  std::string op;
  /// Throws Error if the operator cannot take `x`.
  std::function<Terms(CaseBuilder& builder, Op op, const Term& x)> make;
  int least_rank = 1;
  int most_rank = 4;
  bool positive_input = false;
  /// How often random graphs pick this generator. It is 0 where a rounding error in an operand
  /// could make the result jump.
  int weight = 1;
};
const std::vector<NodeGenerator>& generators();

/// A core operator, and what docs/core-operators.md promises of it.
struct CoreGenerator {
  NodeGenerator generator;
  std::vector<DType> types;
  Accuracy accuracy;
  std::vector<double> special_values{};  ///< The special operands for which the result is defined.
  double low = -2;                       ///< The range of the first operand.
  double high = 2;
  std::string variety{};  ///< Tells the generators of one operator apart.

  std::string label() const { return generator.op + variety; }
};
const std::vector<CoreGenerator>& core_generators();

}  // namespace parton::testing
