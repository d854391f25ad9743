#pragma once

#include <algorithm>

#include "simd/isa.h"

namespace parton::hpu {

/// A convolution over three axes, or a pooling over two. One over fewer has a depth and a height of
/// 1, and a dense layer is a 1x1 convolution over a batch of single pixels.
struct Geometry {
  Index batch = 1;
  Index channels = 1;
  Index filters = 1;
  Index groups = 1;
  Index height = 1;
  Index width = 1;
  Index output_height = 1;
  Index output_width = 1;
  Slide vertical{};
  Slide horizontal{};

  Index depth = 1;
  Index output_depth = 1;
  Slide deep{};

  bool is_planar() const {
    return depth == 1 && output_depth == 1 && deep.reach() == 1 && deep.pad == 0;
  }
  bool is_depthwise() const { return groups > 1 && groups == channels && groups == filters; }
  Index taps() const { return deep.kernel * vertical.kernel * horizontal.kernel; }
  Index output_pixels() const { return batch * output_depth * output_height * output_width; }
  double multiply_adds() const {
    const Index per_output = taps() * (channels / groups);
    return static_cast<double>(output_pixels() * filters) * static_cast<double>(per_output);
  }

  /// The offset of each run from its window's start. A run is `run_taps` taps of one line, which
  /// must be neighbours in memory.
  std::vector<Index> run_offsets(Index run_taps, Index pixel_stride) const {
    std::vector<Index> offsets;
    for (Index z = 0; z < deep.kernel; ++z) {
      for (Index y = 0; y < vertical.kernel; ++y) {
        const Index line = (z * deep.dilate * height + y * vertical.dilate) * width;
        for (Index x = 0; x < horizontal.kernel; x += run_taps)
          offsets.push_back((line + x * horizontal.dilate) * pixel_stride);
      }
    }
    return offsets;
  }

  /// Where the windows of some consecutive output pixels start, in an input without padding.
  void find_windows(Index first, std::span<Index> offsets, Index pixel_stride) const {
    Index x = first % output_width;
    Index y = first / output_width % output_height;
    Index z = first / output_width / output_height;
    Index image = z;
    if (output_depth > 1) image /= output_depth;
    z -= image * output_depth;
    const Index step = horizontal.stride * pixel_stride;
    for (; !offsets.empty(); x = 0) {
      const Index count = std::min<Index>(std::ssize(offsets), output_width - x);
      const Index plane = image * depth + z * deep.stride;
      const Index start = (plane * height + y * vertical.stride) * width * pixel_stride + x * step;
      for (Index i = 0; i < count; ++i) offsets[i] = start + i * step;
      offsets = offsets.subspan(count);
      if (++y < output_height) continue;
      y = 0;
      if (++z < output_depth) continue;
      z = 0;
      ++image;
    }
  }
};

}  // namespace parton::hpu
