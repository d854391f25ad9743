// The compiled forward and backward graphs of a recorded call.
#pragma once

#include <deque>

#include "partition/step.h"
#include "runtime/backward_parts.h"
#include "runtime/cached_op.h"
#include "tensor/lazy/placement.h"

namespace parton {

/// For one set of shapes and one mode. An output that a pass does not use has no gradient, not a
/// zero one, so each set of used outputs gets a backward graph of its own. Threads share it.
class TrainingProgram : public std::enable_shared_from_this<TrainingProgram> {
 public:
  /// `hooked_groups` lists, for each gradient hook, the bindings that it waits for.
  TrainingProgram(DerivativeRequest request, const TensorSpecs& specs,
                  std::vector<std::vector<int>> hooked_groups, std::vector<Step> steps,
                  ExecutorFlags flags);

  /// Runs the forward graph as one node of the tape. `inputs` are the bindings' handles.
  Tensors run(const Tensors& arguments, const TensorSpecs& specs, const Tensors& inputs,
              PlanReport& report);

 private:
  static constexpr std::size_t max_backward_graphs = 8;

  /// A carved graph, which the steps that ask for it verify on its first values.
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
    std::vector<std::uint64_t> random_keys;
    const Device::Impl* placement;
  };

  struct Candidate;
  Candidate carve(Derivative derivative, const TensorSpecs& specs) const;
  BoundGraph carve(BoundGraph graph, const TensorSpecs& specs, bool training) const;
  std::vector<BackwardPart> carve_backward(const Derivative& derivative) const;
  std::shared_ptr<Backward> compile(const Derivative& derivative,
                                    std::vector<BackwardPart> parts) const;
  std::shared_ptr<Backward> backward_for(const std::vector<bool>& used_outputs);
  void verify_once(Carved& graph, const Tensors& arguments) const;
  void deliver_gradients(const TapeNode::Call& call, const Saved& saved);

  const DerivativeRequest request_;
  const std::vector<std::vector<int>> hooked_groups_;
  const std::vector<Step> steps_;
  const ExecutorFlags flags_;
  bool saves_channels_last_ = false;
  std::shared_ptr<const Reach> reach_;
  int random_draws_ = 0;
  std::vector<Derivative::StateUpdate> state_updates_;
  std::map<Value, int> saved_outputs_;  // Where among the forward graph's outputs each value is.
  std::unique_ptr<Carved> forward_;
  int backward_segments_ = 0;
  std::mutex mutex_;
  LruCache<std::vector<bool>, std::shared_ptr<Backward>> backward_{max_backward_graphs};
};

}  // namespace parton
