// The compiled forward and backward graphs of a recorded call.
#pragma once

#include <deque>

#include "base/counters.h"
#include "partition/step.h"
#include "runtime/backward_parts.h"
#include "runtime/cached_op.h"
#include "tensor/lazy/placement.h"

namespace parton {

/// The graphs for one set of shapes and one mode. An output that a backward pass does not use has
/// no gradient, not a zero one, so each set of used outputs gets its own backward graph. Threads
/// share it.
class TrainingProgram : public std::enable_shared_from_this<TrainingProgram> {
 public:
  /// `hooked_groups` lists, for each gradient hook, the bindings that it waits for.
  TrainingProgram(DerivativeRequest request, std::vector<std::vector<int>> hooked_groups,
                  std::vector<Step> steps, ExecutorFlags flags);

  /// Runs the forward graph as one node of the tape. `inputs` are the bindings' handles.
  Tensors run(const Tensors& arguments, const Tensors& inputs, PlanReport& report);

 private:
  static constexpr std::size_t max_backward_graphs = 8;

  /// A carved graph. Steps with `verify` check it on the values of its first run.
  struct Carved {
    Carved(BoundGraph graph, const ExecutorFlags& flags)
        : bound(graph), executor(std::move(graph), flags) {}

    BoundGraph bound;
    CachedOp executor;
    std::atomic<bool> is_verified{false};
  };

  struct Backward {
    std::vector<Derivative::Source> sources;
    std::vector<BackwardPart> parts;
    std::deque<Carved> graphs{};  ///< For each part.
    int segments = 0;
  };

  /// What a forward call leaves for its backward pass.
  struct Saved {
    Tensors results;
    const Device::Impl* placement;
  };

  SavedLayouts ask_for_layouts(const Derivative& derivative) const;
  BoundGraph carve(BoundGraph graph, const TensorSpecs& specs) const;
  std::shared_ptr<Backward> compile_backward(const Derivative& derivative) const;
  std::shared_ptr<Backward> backward_for(const std::vector<bool>& used_outputs);
  void verify_once(Carved& graph, const Tensors& arguments) const;
  void deliver_gradients(const TapeNode::Call& call, const Saved& saved);

  const DerivativeRequest request_;
  const std::vector<std::vector<int>> hooked_groups_;
  const std::vector<Step> steps_;
  ExecutorFlags flags_;
  SavedLayouts layouts_;
  std::shared_ptr<const Reach> reach_;
  Effects effects_;
  TensorSpecs forward_specs_;
  std::map<Value, int> saved_outputs_;  // Where among the forward graph's outputs each value is.
  std::unique_ptr<Carved> forward_;
  int backward_segments_ = 0;
  std::mutex mutex_;
  OnceCache<std::vector<bool>, std::shared_ptr<Backward>> backward_{max_backward_graphs,
                                                                    counters.plan_evictions};
};

}  // namespace parton
