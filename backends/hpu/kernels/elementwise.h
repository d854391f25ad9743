// Chains of elementwise functions in one pass over memory. A chain of none is a copy, which is how
// layouts change.
#pragma once

#include <string>
#include <vector>

#include "kernels/formula.h"
#include "program.h"

namespace parton::hpu {

/// The outputs have one shape, to which the operands are broadcast.
void add_elementwise(Program& program, std::string name, const Formula& formula,
                     const std::vector<View>& operands, const std::vector<View>& outputs);

/// Profiles attribute a copy to none of the subgraph's nodes.
void add_copy(Program& program, const View& source, const View& target);

}  // namespace parton::hpu
