#pragma once

#include "program.h"

namespace parton::hpu {

/// Makes one kernel of the products that read the same input, such as attention's three
/// projections. Its threads then meet once, and each has fewer and larger tasks.
void merge_siblings(Program& program);

}  // namespace parton::hpu
