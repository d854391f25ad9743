// Running a graph under autograd::Record.
#pragma once

#include "partition/step.h"
#include "runtime/cached_op.h"

namespace parton {

class TrainingProgram;

/// A small or dynamic graph is recorded operator by operator. Any other is one node of the tape,
/// with a forward and a backward graph that are derived once for each set of shapes, and then
/// carved by the graph's backends. So a backend needs no gradients of its own.
class Recorder {
 public:
  Recorder(BoundGraph bound, ExecutorFlags flags, std::vector<Step> steps);

  /// Whether a call computes with other ranks. It then goes through run(), recorded or not.
  bool spans_ranks(bool training) const;
  Tensors run(const Tensors& arguments, const TensorSpecs& specs, bool training,
              PlanReport& report);

 private:
  static constexpr std::size_t max_derivatives = 32;

  bool is_small() const;
  std::vector<Step> backends() const;
  std::shared_ptr<TrainingProgram> program_for(const TensorSpecs& specs, bool training,
                                               const Tensors& inputs);

  const BoundGraph bound_;
  const ExecutorFlags flags_;
  const std::vector<Step> steps_;
  const bool is_always_inlined_;
  const bool trains_across_ranks_;  // Where there are any.
  Symbol program_;  // Without subgraphs and in the order of its effects, if it is ever inlined.
  std::mutex mutex_;
  LruCache<std::vector<std::int64_t>, std::shared_ptr<TrainingProgram>> programs_{max_derivatives};
};

}  // namespace parton
