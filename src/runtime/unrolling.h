// The gradient of a recurrent layer runs all its steps again. Where a backend will unroll the layer
// anyway, the steps are differentiated one by one, and the forward pass saves what they need.
#pragma once

#include <set>
#include <span>
#include <string>

#include "partition/step.h"

namespace parton {

/// The names of the recurrent layers that are in subgraphs of backends for core operators.
std::set<std::string> layers_to_unroll(const Symbol& partitioned, std::span<const Step> steps);

/// `graph` is pure, and has its specs. Each step's nodes are still written as the layer.
Symbol unrolled(const Symbol& graph, const std::set<std::string>& layers);

}  // namespace parton
