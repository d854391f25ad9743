// Choosing a convolution's algorithm by trying each.
#pragma once

#include "kernels/geometry.h"
#include "program.h"

namespace parton::hpu {

/// What best_winograd_size() estimates, measured on this machine, for a convolution that
/// suits_winograd(). The choice is kept for the process, and in the recipe cache's folder.
Index measured_winograd_size(const Geometry& geometry, const Program& program,
                             bool packs_each_time);

}  // namespace parton::hpu
