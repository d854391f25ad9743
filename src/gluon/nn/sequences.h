// What recurrent layers and cells share.
#pragma once

#include <span>

#include <parton/ops.h>

#include "base/error.h"
#include "gluon/nn/diagnosis.h"

namespace parton::nn {

inline bool is_batch_first(const std::string& layout) {
  require(layout == "NTC" || layout == "TNC", "the layout is '{}', but must be NTC or TNC", layout);
  return layout == "NTC";
}

/// The axes of a sequence in either layout. -1 allows any extent.
inline ExpectedShape sequence_axes(bool batch_first, std::int64_t steps, std::int64_t features) {
  ExpectedShape axes{{"time", steps}, {"batch"}, {"features", features}};
  if (batch_first) std::swap(axes[0], axes[1]);
  return axes;
}

/// Advice for states or lengths that do not have the batch of the sequence `x`.
inline std::string batch_in_layout(bool batch_first, const Shape& x) {
  return fmt::format("in the layout {}, the input {} has a batch of {}",
                     batch_first ? "NTC" : "TNC", x, x[batch_first ? 0 : 1]);
}

/// Zeros of `depth` x batch x size for each size, from a sequence with time first. It does not read
/// the shape, so a trace serves every batch size.
inline Tensors zero_states(const Tensor& x, std::int64_t depth,
                           std::span<const std::int64_t> sizes) {
  const Tensor zero = zeros_like(slice_axis(slice_axis(x, 0, 0, 1), 2, 0, 1));
  Tensors states;
  for (const std::int64_t size : sizes) states.push_back(broadcast_to(zero, {depth, 0, size}));
  return states;
}

}  // namespace parton::nn
