// What the operators that pool regions of interest share. A region is a row that starts with the
// number of its image; one whose image is not in the batch gives zeros.
#pragma once

#include "ops/nn/backward_kernel.h"
#include "ops/nn/resampling.h"

namespace parton::ops {

inline TensorSpecs infer_regions(ShapeInputs& inputs, Index channels, const Shape& pooled_size,
                                 Index row_length = 5) {
  const TensorSpec& x = require_images(inputs[0]);
  require(pooled_size.rank() == 2, "'pooled_size' is {}, but must have 2 entries", pooled_size);
  for (const Index extent : pooled_size) require_count("pooled_size", extent, 1);
  const Index count = inputs[1].shape[0];
  inputs.expect(1, {{count, row_length}, x.dtype});
  return {{{count, channels, pooled_size[0], pooled_size[1]}, x.dtype}};
}

/// Calls `visit(index, box, offset)` for each region, with the rest of its row and the offset of
/// its image.
template <class T>
void for_regions(std::span<const TensorView> inputs, int threads,
                 FunctionRef<void(Index, const T*, Index)> visit) {
  const Shape& x = inputs[0].shape();
  parallel_for(inputs[1].shape()[0], threads, [&](Index index, int /*worker*/) {
    const T* const row = inputs[1].as<T>() + inputs[1].shape()[1] * index;
    const auto image = convert<Index>(row[0]);
    if (image >= 0 && image < x[0]) visit(index, row + 1, image * x[1] * x[2] * x[3]);
  });
}

}  // namespace parton::ops
