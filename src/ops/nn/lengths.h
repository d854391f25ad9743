// Inputs that hold counts or classes, in whatever type.
#pragma once

#include <vector>

#include "ops/common.h"

namespace parton::ops {

inline std::vector<Index> integers_of(const TensorView& tensor) {
  std::vector<Index> values(tensor.size());
  convert_elements(tensor.data, tensor.spec.dtype, values.data(), DType::int64, tensor.size());
  return values;
}

/// Clipped to the range from 0 to `most`.
inline std::vector<Index> lengths_of(const TensorView& tensor, Index most) {
  std::vector<Index> lengths = integers_of(tensor);
  for (Index& length : lengths) length = std::clamp<Index>(length, 0, most);
  return lengths;
}

}  // namespace parton::ops
