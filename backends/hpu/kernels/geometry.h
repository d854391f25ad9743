#pragma once

#include <algorithm>

#include "simd/isa.h"

namespace parton::hpu {

/// A convolution or a pooling over two axes. One over a single axis has a height of 1, and a dense
/// layer is a 1x1 convolution over a batch of single pixels.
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

  Index taps() const { return vertical.kernel * horizontal.kernel; }
  Index output_pixels() const { return batch * output_height * output_width; }
  double multiply_adds() const {
    const Index per_output = taps() * (channels / groups);
    return static_cast<double>(output_pixels() * filters) * static_cast<double>(per_output);
  }

  /// Where the windows of some consecutive output pixels start, in an input without padding.
  void find_windows(Index first, std::span<Index> offsets, Index pixel_stride) const {
    Index x = first % output_width;
    Index y = first / output_width % output_height;
    Index image = first / output_width / output_height;
    const Index step = horizontal.stride * pixel_stride;
    for (; !offsets.empty(); x = 0) {
      const Index count = std::min<Index>(std::ssize(offsets), output_width - x);
      const Index start = (image * height + y * vertical.stride) * width * pixel_stride + x * step;
      for (Index i = 0; i < count; ++i) offsets[i] = start + i * step;
      offsets = offsets.subspan(count);
      if (++y < output_height) continue;
      y = 0;
      ++image;
    }
  }
};

}  // namespace parton::hpu
