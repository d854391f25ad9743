#pragma once

#include <vector>

#include "runtime/plan.h"

namespace parton {

/// Groups a plan's tasks into segments of at most `bulk_size` (and at least one), and those into
/// waves, in an order in which they can run.
std::vector<Plan::Wave> schedule_waves(const Plan& plan, int bulk_size);

}  // namespace parton
