// Generating the cases of core operators, without those that would amplify rounding.
// <parton/testing.h> declares the cases of ordinary operators.
#pragma once

#include "testing/generators/generators.h"

namespace parton::testing {

struct CoreCase {
  Case model;
  DType dtype;  ///< The element type that the case tests.
};

/// `variants` models in float32, and a quarter as many in each other type. Every second model has
/// special values, the third has the lowest rank, and the fifth is large enough to get threads.
std::vector<CoreCase> core_operator_cases(const CoreGenerator& core, std::uint64_t seed,
                                          int variants);

/// Like random_graph(), but mostly of core operators.
Case random_core_graph(std::uint64_t seed);

}  // namespace parton::testing
