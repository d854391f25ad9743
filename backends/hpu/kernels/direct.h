// Dense layers and convolutions as one matrix product, which reads its windows in place.
#pragma once

#include "kernels/folding.h"
#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

/// `pixels` has a row for each input pixel. Any padding is already part of the image, so the
/// geometry has none.
void add_direct(Program& program, const std::string& name, const Geometry& geometry,
                const View& pixels, const Filters& filters, const Result& result);

}  // namespace parton::hpu
