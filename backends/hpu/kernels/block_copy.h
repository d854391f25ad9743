#pragma once

#include <parton/dtype.h>

#include "simd/isa.h"

namespace parton::hpu {

/// A matrix in memory with any strides.
template <class T>
struct Strided {
  T* data;
  Index row_stride;
  Index column_stride;
};

void copy_block(const Isa& isa, Strided<const float> from, Strided<float> to, Index rows,
                Index columns);

/// Calls `work.operator()<bytes>()`, so that its copies of one element are single moves.
template <class Work>
void with_element_size(DType dtype, const Work& work) {
  switch (size_of(dtype)) {
    case 1: return work.template operator()<1>();
    case 2: return work.template operator()<2>();
    case 4: return work.template operator()<4>();
    default: return work.template operator()<8>();
  }
}

/// Brings a matrix into the form of Product::b.
void pack_panels(const Isa& isa, Strided<const float> from, Index rows, Index columns,
                 float* panels);

}  // namespace parton::hpu
