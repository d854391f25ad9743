// Running any graph, recorded or not.
#pragma once

#include <memory>
#include <vector>

#include "runtime/recorder.h"

namespace parton {

class Regions;

/// Chooses the way for each call: one plan, derived training graphs, regions around dynamic
/// operators, or operator by operator. Threads share it.
class Executor {
 public:
  /// `steps` carve the graphs that are derived for recorded calls.
  Executor(const BoundGraph& bound, const ExecutorFlags& flags, const std::vector<Step>& steps);
  ~Executor();

  /// `specs` are those of `arguments`.
  Tensors run(const Tensors& arguments, const TensorSpecs& specs, bool training,
              PlanReport& report);
  /// Plans a prediction without making it, so that whatever is wrong shows now.
  void plan_for(const TensorSpecs& specs);

 private:
  static constexpr std::size_t max_specializations = 32;

  std::shared_ptr<Executor> specialized_for(const Tensors& arguments);
  Tensors run_inlined(const Tensors& arguments, PlanReport& report) const;

  const BoundGraph bound_;
  const ExecutorFlags flags_;
  const std::vector<Step> steps_;
  const bool trains_across_ranks_;  // Where there are any.
  bool is_inlined_when_recorded_ = false;
  Symbol program_;  // Without subgraphs and in the order of its effects, if it is ever inlined.
  std::unique_ptr<Regions> regions_;      // For a graph with dynamic operators,
  std::unique_ptr<CachedOp> unrecorded_;  // and these two for any other.
  std::unique_ptr<Recorder> recorded_;

  // A shape value from another region arrives as an argument. It is a constant of the executor
  // that does the work, so there is one of those for each value.
  std::vector<int> shape_bindings_;
  std::mutex mutex_;
  OnceCache<CallKey, std::shared_ptr<Executor>> specializations_{max_specializations,
                                                                 counters.plan_evictions};
};

}  // namespace parton
