#pragma once

#include "kernels/geometry.h"
#include "program.h"

namespace parton::hpu {

/// The gradient of a convolution's filters, of this `shape`. `pixels` includes any padding, and
/// `output_gradient` has a row for each output pixel.
View add_filter_gradient(Program& program, const Geometry& geometry, const View& pixels,
                         const View& output_gradient, const Shape& shape);

}  // namespace parton::hpu
