// Elementwise functions of integers, which are indices and random bits, and never much work.
#pragma once

#include "simd/isa.h"

namespace parton::hpu {

/// As Isa::apply(), on int64. The truth values that comparisons give and `select` takes are floats.
void apply_to_integers(Function function, const void* a, const void* b, const void* c, void* out,
                       Index count);

}  // namespace parton::hpu
