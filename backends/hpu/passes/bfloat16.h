// Rounding to bfloat16 for the layers that the policy has marked, once they have their algorithms.
#pragma once

#include "graph/graph.h"
#include "settings.h"

namespace parton::hpu {

/// `x` rounded to bfloat16: once for all its readers, and ahead of the launches if it is a weight.
Value rounded_to_bfloat16(Graph& graph, const Op& reader, Value x, const Settings& settings);

/// Gives a layer rounded data and weights, for the float32 kernels.
void round_factors(Graph& graph, Op& op, const Settings& settings);

}  // namespace parton::hpu
