// Convolution by Winograd's method along the lines only, for what the square tiles cannot take:
// stems, large filters, and convolutions over one axis. Eight products give 9 - r outputs of a
// filter that is r wide. At a stride of s, s neighbouring pixels count as the channels of one, so a
// 7x7 filter at a stride of 2 is 4 wide, and needs 46% of the multiplications.
#pragma once

#include "kernels/filters.h"
#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

/// Whether this method applies, and should be faster than the direct one. The answer does not
/// depend on the number of threads, so neither does the rounding.
bool prefers_line_winograd(const Geometry& geometry, const Program& program, bool packs_each_time);

/// The image has its padding, as for add_direct(). Its pixels are dense, and its width is a
/// multiple of the stride.
void add_line_winograd(Program& program, const Geometry& geometry, const View& pixels,
                       const Filters& filters, const Result& result);

}  // namespace parton::hpu
