// Reducing the middle one of three axes, so that nothing has to be transposed first.
#pragma once

#include "program.h"

namespace parton::hpu {

/// `function` is add, maximum or minimum, and a sum is divided by `divisor`. The last axis of
/// `input` is dense, and `output` is all dense.
void add_plane_reduction(Program& program, Function function, double divisor, const View& input,
                         const View& output);

}  // namespace parton::hpu
