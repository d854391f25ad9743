// The gradient of a recurrent layer runs all its time steps again. If a backend will unroll the
// layer anyway, the time steps are differentiated one by one, and the forward pass saves what they
// need.
#pragma once

#include <set>
#include <span>
#include <string>

#include "partition/step.h"

namespace parton {

/// The names of the recurrent layers that are in subgraphs of backends for core operators.
std::set<std::string> layers_to_unroll(const Symbol& partitioned, std::span<const Step> steps);

/// Replaces those layers by their lowerings, whose nodes keep the layer's name and written_op().
/// `graph` must be pure, and have its specs.
Symbol unrolled(const Symbol& graph, const std::set<std::string>& layers);

}  // namespace parton
