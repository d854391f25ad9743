#pragma once

#include "kernels/division.h"
#include "kernels/geometry.h"
#include "kernels/result.h"

namespace parton::hpu {

/// A kernel from one channels-last image to another that can compute a few lines at a time, and so
/// can be part of a pipeline.
class LineKernel : public Kernel {
 public:
  /// What it takes to decide on pipelines.
  struct Cost {
    double work;  ///< As for Program::threads_for.
    Index weight_bytes = 0;
    Index scratch_bytes = 0;  ///< Of one worker.
  };

  LineKernel(const Geometry& geometry, const View& pixels, Result result)
      : g(geometry), pixels(pixels), result(std::move(result)) {}

  /// Computes some lines of one output image on this thread. Lines are numbered through all images
  /// of the batch, and `worker` is below Program::num_threads().
  virtual void run_lines(const Frame& frame, Index first, Index last, int worker) const = 0;
  /// Within its image, each range for run_lines() begins at a multiple of this, and ends at one or
  /// with the image.
  virtual Index line_multiple() const { return 1; }
  virtual Cost cost() const = 0;

  const Geometry g;
  const View pixels;
  const Result result;

 protected:
  /// run(), as at most `most_bands` calls of run_lines(), which must accept any lines of the batch.
  void run_in_bands(const Frame& frame, Index most_bands, int threads) const {
    const Index lines = g.batch * g.output_height;
    const Index bands = std::min(lines, most_bands);
    parallel_for(bands, threads, [&](Index band, int worker) {
      const Range part = part_of(lines, bands, band);
      run_lines(frame, part.first, part.last, worker);
    });
  }
};

}  // namespace parton::hpu
