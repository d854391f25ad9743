// Inputs that hold positions, classes or lengths, in whatever type.
#pragma once

#include <string_view>
#include <vector>

#include "ops/common.h"

namespace parton::ops {

/// The type holds every whole number from 0 to this one.
Index largest_exact_integer(DType dtype);

/// The type for results that are positions or counts up to `largest`: `preferred` if it holds them
/// all, and otherwise the first wider one of its kind that does.
DType type_holding(double largest, DType preferred);

/// The elements as integers, truncated.
std::vector<Index> read_indices(const TensorView& tensor);

/// The same, brought within `extent` by MXNet's `mode`: "clip", "wrap", or "raise", for which
/// negative ones count from the end and the others must be in range.
std::vector<Index> read_indices(const TensorView& tensor, Index extent, std::string_view mode);

/// The same for a lowering: int64 that core.gather and core.scatter will read as `mode` says. They
/// clip by themselves, so that is left to them.
Tensor lowered_indices(const Tensor& indices, Index extent, std::string_view mode);

/// An index from 0, where negative ones count from the end. Throws for one that is out of range.
Index checked_index(Index index, Index extent);

/// The elements as lengths, clipped to the range from 0 to `most`.
inline std::vector<Index> read_lengths(const TensorView& tensor, Index most) {
  return read_indices(tensor, most + 1, "clip");
}

}  // namespace parton::ops
