// Running any graph, recorded or not.
#pragma once

#include <memory>
#include <vector>

#include "runtime/recorder.h"

namespace parton {

class Regions;

/// Chooses how each call runs: as one plan, as derived forward and backward graphs, as regions
/// between dynamic operators, or operator by operator. Threads share it.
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
  const bool trains_across_ranks_;  // The graph has a Collective in training mode.
  bool is_inlined_when_recorded_ = false;
  Symbol program_;  // Without subgraphs and in the order of its effects, if it is ever inlined.
  std::unique_ptr<Regions> regions_;      // For a graph with dynamic operators.
  std::unique_ptr<CachedOp> unrecorded_;  // This and `recorded_` are for any other graph.
  std::unique_ptr<Recorder> recorded_;

  // The bindings of arguments that decide shapes, such as a shape value from another region. A plan
  // needs their elements, so each set of values gets its own executor, which has them as constants.
  std::vector<int> shape_bindings_;
  std::mutex mutex_;
  OnceCache<CallKey, std::shared_ptr<Executor>> specializations_{max_specializations,
                                                                 counters.plan_evictions};
};

}  // namespace parton
