// Dense layers whose weights have 8 or 4 bits, in groups.
#pragma once

#include "kernels/integer_panels.h"
#include "kernels/result.h"

namespace parton::hpu {

/// `rows` is dense, and comes from add_group_rounding().
void add_grouped(Program& program, const View& rows, const GroupedWeights& weights,
                 const Result& result);

}  // namespace parton::hpu
