// Computing outputs in the memory of inputs.
#pragma once

#include "runtime/plan.h"

namespace parton {

/// Where a task can work in place, gives its output the buffer of a temporary that it reads last.
/// An argument that it reads last is listed among the plan's donations. The plan must have its
/// waves.
void reuse_inputs(Plan& plan);

}  // namespace parton
