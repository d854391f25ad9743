// Depthwise convolution and pooling of 8-bit codes.
#pragma once

#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

/// `pixels` has no gaps, and `weights` is dense int8.
void add_code_depthwise(Program& program, const Geometry& geometry, const View& pixels,
                        int zero_point, const View& weights, const Result& result);

/// Every window must meet the image. A sum multiplies its terms by `share`, and a maximum takes no
/// epilogue.
void add_code_pooling(Program& program, WindowRow::Mode mode, float share, const Geometry& geometry,
                      const View& pixels, Quantization meaning, const Result& result);

}  // namespace parton::hpu
