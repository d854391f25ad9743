// Depthwise convolution and pooling.
#pragma once

#include "kernels/filters.h"
#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

/// The work, for Program::threads_for. Each output has few terms, so its loads and its store count
/// too.
inline double window_work(const Geometry& g) {
  return static_cast<double>(g.output_pixels() * g.channels) *
         static_cast<double>(2 * g.taps() + 4);
}

/// A convolution with one filter for each channel.
void add_depthwise(Program& program, const Geometry& geometry, const View& pixels,
                   const Filters& filters, const Result& result);
/// (pixels - center) * scales, by channel, as a window of one pixel.
void add_channel_scaling(Program& program, const Geometry& geometry, const View& pixels,
                         const View& center, const View& scales, const Result& result);
/// A sum multiplies its terms by `share`.
void add_pooling(Program& program, WindowRow::Mode mode, float share, const Geometry& geometry,
                 const View& pixels, const Result& result);

const char* name_of_pooling(WindowRow::Mode mode, float share);

/// From a pooling's input and its output's gradient, to its input's gradient, which must be dense.
void add_pooling_gradient(Program& program, WindowRow::Mode mode, const Geometry& geometry,
                          const View& pixels, const View& output_gradient, const View& gradient);

}  // namespace parton::hpu
