#pragma once

#include "kernels/elementwise.h"
#include "kernels/geometry.h"

namespace parton::hpu {

/// The gradient of a convolution's filters, of this `shape`, as the sum of a few parts whose number
/// depends on the shapes alone. `pixels` includes any padding, and `response` has a row for each
/// output pixel.
Expression add_filter_gradient(Program& program, const Geometry& geometry, const View& pixels,
                               const View& response, const Shape& shape);

}  // namespace parton::hpu
