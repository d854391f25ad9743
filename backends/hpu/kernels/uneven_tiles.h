// "Uneven" tiles are those that Winograd's method would spoil. They have an outlier, a fill value
// or a NaN, whose rounding errors would reach outputs that do not have it in their windows.
#pragma once

#include "kernels/filters.h"
#include "kernels/geometry.h"

namespace parton::hpu {

/// Some outputs of a 3x3 convolution: all that exist of the tile at `corner`, for a range of
/// filters.
struct TileOutputs {
  Image<float> image;  ///< From the first of those filters on, like the epilogue.
  WinogradTile corner;
  Index first_filter;
  Index filters;
  Epilogue epilogue;
};

class UnevenTiles {
 public:
  /// For tiles of `size` x `size` outputs, and at most `most_filters` at a time.
  UnevenTiles(Program& program, Index size, const Geometry& geometry, Filters filters,
              Index most_filters, int threads);

  /// The kernel that owns this object must list these among its own views.
  const std::vector<View>& views() const { return views_; }

  /// The exact test, for a tile that failed the quick one. `corner` is among the outputs.
  bool is_uneven(Image<const float> input, WinogradTile corner) const;
  /// Computes a tile by the direct method, from the weights as they are stored, so that no second
  /// copy is packed.
  void compute(const Frame& frame, Image<const float> input, const TileOutputs& outputs,
               int worker) const;

 private:
  /// Null in the padding.
  const float* pixel_at(Image<const float> input, Index y, Index x) const;
  WinogradTile extent_of(WinogradTile corner) const;
  void gather_windows(Image<const float> input, WinogradTile corner, float* panels) const;

  const Isa& isa_;
  Index size_;
  Geometry g_;
  Filters filters_;
  Index padded_pixels_;
  Index block_size_;
  Index worker_size_;
  std::vector<Index> run_offsets_;
  View scratch_;
  std::vector<View> views_;
};

}  // namespace parton::hpu
