// 3x3 convolution by Winograd's minimal filtering: F(4x4) needs a quarter of the multiplications
// and four times the weights, F(2x2) needs 4/9 and 16/9.
#pragma once

#include "kernels/filters.h"
#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

bool suits_winograd(const Geometry& geometry);

/// The tile size that should be fastest for such a convolution: 2 or 4, or 0 if the direct method
/// is, which a narrower type makes `direct_gain` times as fast. It does not depend on the number
/// of threads, so neither does the rounding.
Index best_winograd_size(const Geometry& geometry, const Isa& isa, bool packs_each_time,
                         double direct_gain);

void add_winograd(Program& program, Index size, const Geometry& geometry, const View& pixels,
                  const Filters& filters, const Result& result);

}  // namespace parton::hpu
