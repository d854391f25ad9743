// Running a graph under autograd::Record.
#pragma once

#include "partition/step.h"
#include "runtime/cached_op.h"

namespace parton {

/// A small or dynamic graph is recorded operator by operator. Any other is one node of the tape,
/// with a forward and a backward graph that are derived once for each set of shapes, and then
/// carved by the graph's backends. So a backend needs no gradients of its own.
class Recorder {
 public:
  Recorder(BoundGraph bound, const ExecutorFlags& flags, std::vector<Step> steps);

  Tensors run(const Tensors& arguments, const TensorSpecs& specs, bool training,
              PlanReport& report);

 private:
  static constexpr std::size_t max_derivatives = 32;
  struct Compiled;

  bool is_small() const;
  std::vector<Step> backends() const;
  std::shared_ptr<Compiled> compiled_for(const TensorSpecs& specs, bool training,
                                         const Tensors& inputs);

  const BoundGraph bound_;
  const ExecutorFlags flags_;
  const std::vector<Step> steps_;
  std::optional<Symbol> inlined_;
  std::mutex mutex_;
  LruCache<std::vector<std::int64_t>, std::shared_ptr<Compiled>> compiled_{max_derivatives};
};

}  // namespace parton
