// Choosing the generators of each case, and refusing those whose rounding would grow.
// <parton/testing.h> declares the cases of ordinary operators.
#pragma once

#include "testing/generators/generators.h"

namespace parton::testing {

struct CoreCase {
  Case model;
  DType dtype;  ///< Which of the operator's types it is about.
};

/// `variants` models in float32, and a quarter as many in each other type. Every other one has
/// special values, the third has the least rank, and the fifth is large enough for threads.
std::vector<CoreCase> core_operator_cases(const CoreGenerator& core, std::uint64_t seed,
                                          int variants);

/// Like random_graph(), but mostly of core operators.
Case random_core_graph(std::uint64_t seed);

}  // namespace parton::testing
