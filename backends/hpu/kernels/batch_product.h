// Products of two computed tensors, as in attention.
#pragma once

#include "program.h"

namespace parton::hpu {

/// Whether add_batch_product() can read these strides as its `a`.
bool suits_left_side(const View& a);

/// Multiplies the matrices in the last two axes. The rows of `output` must be dense;
/// `b` may have any strides, since it is packed on the way.
void add_batch_product(Program& program, const View& a, const View& b, const View& output);

}  // namespace parton::hpu
