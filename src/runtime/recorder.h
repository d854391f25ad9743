// Running a graph under autograd::Record.
#pragma once

#include "base/counters.h"
#include "partition/step.h"
#include "runtime/cached_op.h"

namespace parton {

class TrainingProgram;

/// Makes a static graph one node of the tape, with a forward and a backward graph that are derived
/// once for each set of shapes, and then carved by the graph's backends. So a backend needs no
/// gradients of its own.
class Recorder {
 public:
  Recorder(BoundGraph bound, ExecutorFlags flags, std::vector<Step> steps);

  Tensors run(const Tensors& arguments, const TensorSpecs& specs, bool training,
              PlanReport& report);

 private:
  static constexpr std::size_t max_derivatives = 32;

  std::vector<Step> backends() const;
  std::shared_ptr<TrainingProgram> program_for(const TensorSpecs& specs, bool training,
                                               const Tensors& inputs);

  const BoundGraph bound_;
  const ExecutorFlags flags_;
  const std::vector<Step> steps_;
  std::mutex mutex_;
  OnceCache<CallKey, std::shared_ptr<TrainingProgram>> programs_{max_derivatives,
                                                                 counters.plan_evictions};
};

}  // namespace parton
