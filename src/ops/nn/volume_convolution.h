// A convolution of float32 volumes that reads its windows in place. Unfolding would copy each voxel
// once for every tap, and volumes have many taps.
#pragma once

#include "ops/nn/window.h"

namespace parton::ops {

/// It copies each image once, with its padding, and with the rows and columns that a stride skips
/// moved into planes of their own. A tap of all windows of a plane then reads consecutive floats,
/// at the price of a few unused results at the end of each row.
class VolumeConvolution {
 public:
  /// Whether the padded copy is about as large as the image, and few results are unused.
  static bool suits(const Window& window);

  /// `channels` and `filters` are those of one group.
  VolumeConvolution(const Window& window, Index groups, Index channels, Index filters);

  /// In floats.
  Index scratch_size(int threads) const;
  /// It leaves out the taps in front of and behind the volume. So it returns false if a weight is
  /// not finite, since that would make NaN of the padding.
  bool try_run(const KernelArgs& args) const;

 private:
  void run(const KernelArgs& args) const;
  Index copy_size() const;
  void copy_plane(const float* from, float* to) const;
  std::vector<Index> tap_offsets() const;
  void store(const float* sums, Index first, Index count, float* plane) const;

  Window window_;
  Index groups_;
  Index channels_;
  Index filters_;
  Index pitch_;       // From one row of the copy to the next.
  Index phase_size_;  // The floats of a plane's pixels that have one remainder by the strides.
  Index plane_size_;
  Index positions_;  // In a plane of results, the unused ones too.
};

}  // namespace parton::ops
