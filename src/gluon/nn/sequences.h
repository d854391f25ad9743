// What recurrent layers and cells share.
#pragma once

#include <span>

#include <parton/ops.h>

#include "base/error.h"

namespace parton::nn {

inline bool is_batch_first(const std::string& layout) {
  require(layout == "NTC" || layout == "TNC", "the layout is '{}', but must be NTC or TNC", layout);
  return layout == "NTC";
}

/// Zeros of `depth` x batch x size for each size, from a sequence with time first. It reads no
/// shape.
inline Tensors zero_states(const Tensor& x, std::int64_t depth,
                           std::span<const std::int64_t> sizes) {
  const Tensor zero = zeros_like(slice_axis(slice_axis(x, 0, 0, 1), 2, 0, 1));
  Tensors states;
  for (const std::int64_t size : sizes) states.push_back(broadcast_to(zero, {depth, 0, size}));
  return states;
}

}  // namespace parton::nn
