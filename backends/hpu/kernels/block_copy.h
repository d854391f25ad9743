#pragma once

#include "simd/isa.h"

namespace parton::hpu {

/// A matrix in memory with any strides.
template <class T>
struct Strided {
  T* data;
  Index row_stride;
  Index column_stride;
};

void copy_block(Strided<const float> from, Strided<float> to, Index rows, Index columns);

/// Brings a matrix into the form of Product::b.
void pack_panels(const Isa& isa, Strided<const float> from, Index rows, Index columns,
                 float* panels);

}  // namespace parton::hpu
