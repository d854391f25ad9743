// Absorbing the operators that follow a layer into its weights and its epilogue.
#pragma once

#include "compiler/lowering.h"
#include "compiler/rules.h"
#include "kernels/folding.h"
#include "kernels/result.h"

namespace parton::hpu {

/// A layer's weight and bias, which are its second and third inputs, for `count` output channels.
Filters filters_of(Lowering& lowering, const Node& node, Index count);

inline bool is_batch_norm(std::string_view op) {
  return op == "BatchNorm" || op == "_contrib_SyncBatchNorm";
}
inline int normalized_axis(const Node& batch_norm) {
  return batch_norm.input_specs()[0].shape.index_of(batch_norm.attrs().get("axis", channel_axis));
}

/// The map of a BatchNorm node with these statistics.
ChannelMap::BatchNorm batch_norm_map(Lowering& lowering, const Node& node, const View& mean,
                                     const View& variance);

/// Follows the node's output for as long as one operator alone reads it: scales, shifts and
/// BatchNorm go into `map`, if there is one; then a residual, clamps and an activation go into the
/// epilogue. It allocates the last value of that chain, with dense rows along `axis`.
Result fuse_followers(Lowering& lowering, const Node& node, int axis, ChannelMap* map);

}  // namespace parton::hpu
