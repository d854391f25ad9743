// Brings an image into the form that convolutions read: channels-last, and perhaps with a border.
#pragma once

#include "program.h"

namespace parton::hpu {

/// Whether add_padding() can copy `source` to `target`, and is the faster way to.
bool suits_padding(const View& source, const View& target);

/// The source's first pixel goes to line `top` and column `left`, and the border gets the one
/// element of `value`. It is a line kernel, so in a pipeline the copy never leaves the cache.
void add_padding(Program& program, const View& source, const View& target, const View& value = {},
                 Index top = 0, Index left = 0);

}  // namespace parton::hpu
