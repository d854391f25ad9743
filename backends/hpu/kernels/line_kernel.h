#pragma once

#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

/// A kernel from one channels-last image to another that can compute a few lines at a time, and so
/// can be part of a pipeline.
class LineKernel : public Kernel {
 public:
  LineKernel(const Geometry& geometry, const View& pixels, Result result)
      : g(geometry), pixels(pixels), result(std::move(result)) {}

  /// Computes output lines on this thread. They are counted through all images of the batch.
  virtual void run_lines(const Frame& frame, Index first, Index last, int worker) const = 0;

  const Geometry g;
  const View pixels;
  const Result result;
};

}  // namespace parton::hpu
