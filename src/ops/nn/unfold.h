// Between an image and the matrix of its windows.
#pragma once

#include "ops/nn/window.h"

namespace parton::ops {

// For one tap, visits each run of window positions along the width, among `count` from `first`.
// `visit(done, length, begin, end, source)` gets the run's place among the positions and its
// length, the part of it that reads the input and not padding, and the element that `begin` reads.
template <class Visit>
void for_runs(const Window& window, Index tap, Index first, Index count, const Visit& visit) {
  const WindowAxis& depth = window[0];
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  const Index tap_x = tap % width.kernel;
  const Index tap_y = tap / width.kernel % height.kernel;
  const Index tap_z = tap / width.kernel / height.kernel;
  const Index shift = width.source(0, tap_x);
  const Index inside_from = ceil_div(std::max<Index>(0, -shift), width.stride);
  const Index inside_to = ceil_div(std::max<Index>(0, width.input - shift), width.stride);
  Index x = first % width.output;
  for (Index done = 0, line = first / width.output; done < count; ++line, x = 0) {
    const Index length = std::min(width.output - x, count - done);
    const Index y = height.source(line % height.output, tap_y);
    const Index z = depth.source(line / height.output, tap_z);
    const Index begin = std::clamp<Index>(inside_from - x, 0, length);
    const Index end =
        height.holds(y) && depth.holds(z) ? std::clamp(inside_to - x, begin, length) : begin;
    visit(done, length, begin, end,
          (z * height.input + y) * width.input + width.source(x + begin, tap_x));
    done += length;
  }
}

// Writes a row for each channel and tap, with a column for each of `count` window positions.
template <class T>
void unfold(const Window& window, const T* image, Index channels, Index first, Index count,
            T* rows) {
  const Index step = window[2].stride;
  for (Index tap = 0; tap < window.taps(); ++tap) {
    for_runs(window, tap, first, count,
             [&](Index done, Index length, Index begin, Index end, Index source) {
               for (Index channel = 0; channel < channels; ++channel) {
                 const T* const plane = image + channel * window.input_size();
                 T* const run = rows + (channel * window.taps() + tap) * count + done;
                 std::fill(run, run + begin, 0);
                 for (Index i = begin; i < end; ++i) run[i] = plane[source + (i - begin) * step];
                 std::fill(run + end, run + length, 0);
               }
             });
  }
}

// The transpose of unfold() for one channel: it adds each row's entries to where they came from.
template <class T>
void fold(const Window& window, const T* rows, Index first, Index count, T* plane) {
  const Index step = window[2].stride;
  for (Index tap = 0; tap < window.taps(); ++tap) {
    for_runs(window, tap, first, count,
             [&](Index done, Index /*length*/, Index begin, Index end, Index source) {
               const T* const run = rows + tap * count + done;
               for (Index i = begin; i < end; ++i) plane[source + (i - begin) * step] += run[i];
             });
  }
}

}  // namespace parton::ops
