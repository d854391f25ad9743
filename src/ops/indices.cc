#include "ops/indices.h"

namespace parton::ops {

std::vector<Index> read_indices(const TensorView& tensor) {
  std::vector<Index> indices(tensor.size());
  convert_elements(tensor.data, tensor.spec.dtype, indices.data(), DType::int64, tensor.size());
  return indices;
}

Index checked_index(Index index, Index extent) {
  require(index >= -extent && index < extent, "the index {} is out of range for an extent of {}",
          index, extent);
  return index < 0 ? index + extent : index;
}

std::vector<Index> read_indices(const TensorView& tensor, Index extent, std::string_view mode) {
  std::vector<Index> indices = read_indices(tensor);
  const bool raises = mode == "raise" || extent == 0;
  const bool wraps = mode == "wrap";
  for (Index& index : indices) {
    index = raises  ? checked_index(index, extent)
            : wraps ? checked_index(index % extent, extent)
                    : std::clamp<Index>(index, 0, extent - 1);
  }
  return indices;
}

}  // namespace parton::ops
