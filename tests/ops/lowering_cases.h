// The calls on which each lowering is held to its operator.
#pragma once

#include <string>
#include <vector>

#include <parton/tensor.h>

namespace parton::test {

struct LoweringCase {
  std::string op;
  Options attrs;
  Tensors inputs;
  Tensors mxnet_outputs{};  ///< The first outputs, where the fixtures have them.
};

/// MXNet's fixtures, and calls of the operators and attributes that those lack. An operator with
/// effects in training comes a second time, as the `_pure` form of that mode.
std::vector<LoweringCase> lowering_cases();

/// The same call in other types, with NaN, infinities and extremes, with empty axes, and on
/// scalars. The operator may refuse any of them.
std::vector<LoweringCase> variants_of(const LoweringCase& original);

/// The key of every random operator.
Tensor random_key();

}  // namespace parton::test
