// Weights in pairs of bfloat16, for NarrowIsa::multiply_pairs.
#pragma once

#include "kernels/filters.h"
#include "kernels/geometry.h"

namespace parton::hpu {

/// Each group's filters in panels, with rows ordered by tap and then by pair of channels. An odd
/// number of channels gets one more, of zeros.
View add_pair_panels(Program& program, const Geometry& geometry, const Filters& source);

}  // namespace parton::hpu
