// Dense layers and convolutions as one matrix product, which reads its windows in place.
#pragma once

#include "kernels/division.h"
#include "kernels/filters.h"
#include "kernels/line_kernel.h"

namespace parton::hpu {

class Direct final : public LineKernel {
 public:
  /// `pixels` has a row for each input pixel. Any padding is already part of the image, so the
  /// geometry has none.
  Direct(Program& program, std::string name, const Geometry& geometry, const View& pixels,
         const Filters& filters, Result result);

  std::vector<View> views() const override { return result.views_and({pixels, weights_}); }
  std::string describe() const override { return name_ + result.fused; }
  Cost cost() const override;
  void run(const Frame& frame) const override;
  void run_lines(const Frame& frame, Index first, Index last, int worker) const override;

  /// Computes some output pixels on this thread.
  void run_rows(const Frame& frame, Range rows, Range filters) const;
  /// Divides the work for this many threads, in the place of the constructor's choice.
  void plan_tasks(int threads);
  Index task_count() const { return tasks_.count; }
  void run_task(const Frame& frame, Index task) const;

 private:
  // A task is a block of rows, and a chunk of one group's filters.
  struct Tasks {
    Index count;
    Index blocks;
    Index chunks;
    Index chunk_columns;
    bool weights_outermost;
  };

  Index pixel_stride() const { return pixels.strides[0]; }
  Index depth() const { return g.taps() * group_channels_; }
  void plan_runs();
  /// The columns count among the group's filters.
  void multiply(const Frame& frame, Range rows, Index group, Range columns,
                bool same_weights_next) const;

  const Isa& isa_;
  std::string name_;
  Format format_;
  bool is_thin_;
  View weights_;
  Index cache_bytes_;
  Index group_channels_;
  Index group_filters_;
  Index padded_filters_;
  bool is_pointwise_;  // Output pixel i reads only input pixel i.
  std::vector<Index> run_offsets_;
  Index run_length_ = 0;
  Index pass_depth_;
  int threads_ = 1;
  Tasks tasks_{};
};

void add_direct(Program& program, const std::string& name, const Geometry& geometry,
                const View& pixels, const Filters& filters, const Result& result);

}  // namespace parton::hpu
