// A transposed convolution by col2im: a matrix product gives each input pixel a patch, which is
// added to the output. Unlike a plain convolution over a spread-out input, it multiplies no zeros.
#pragma once

#include "kernels/geometry.h"
#include "program.h"

namespace parton::hpu {

/// The geometry has one group and no horizontal dilation. `output` is a dense
/// channels-last image, `weights` are channels x filters x taps, and `bias` may be empty.
void add_col2im(Program& program, const Geometry& geometry, const View& pixels, const View& weights,
                const View& bias, const View& output);

}  // namespace parton::hpu
