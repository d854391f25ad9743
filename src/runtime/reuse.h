// Computing outputs in the memory of inputs.
#pragma once

#include "runtime/plan.h"

namespace parton {

/// Where a task allows it, gives an output the buffer of a temporary that dies at that task, or
/// lists an argument that dies there among the plan's donations. The plan must have its waves.
void reuse_inputs(Plan& plan);

}  // namespace parton
