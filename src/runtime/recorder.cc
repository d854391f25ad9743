#include "runtime/recorder.h"

#include <algorithm>

#include "graph/analysis.h"
#include "partition/devices.h"
#include "runtime/training_program.h"
#include "runtime/unrolling.h"

namespace parton {
namespace {

// For each gradient hook on the inputs, which of them it waits for.
std::vector<std::vector<int>> hooked_groups(const Tensors& inputs) {
  SlotHooks hooks;
  std::vector<std::vector<int>> groups;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const std::shared_ptr<GradientSlot>& slot = inputs[i].impl().origin.slot;
    for (const auto& hook : slot ? slot->hooks() : SlotHooks()) {
      const std::ptrdiff_t known = std::ranges::find(hooks, hook) - hooks.begin();
      if (known == std::ssize(hooks)) hooks.push_back(hook);
      groups.resize(hooks.size());
      groups[known].push_back(i);
    }
  }
  return groups;
}

}  // namespace

Recorder::Recorder(BoundGraph bound, ExecutorFlags flags, std::vector<Step> steps)
    : bound_(std::move(bound)), flags_(std::move(flags)), steps_(std::move(steps)) {}

// The backends of an imported file's subgraphs, and then those of the block's own steps.
std::vector<Step> Recorder::backends() const {
  std::vector<Step> imported;
  visit_nested(bound_.graph, [&](const Node& node) {
    const Subgraph* const subgraph = node.subgraph();
    const Backend* const backend = subgraph != nullptr ? available_backend(*subgraph) : nullptr;
    if (backend == nullptr || std::ranges::count(steps_, backend, &Step::backend) +
                                      std::ranges::count(imported, backend, &Step::backend) >
                                  0) {
      return;
    }
    Options options = subgraph->options;
    for (const char* of_that_call : {"strict", "verify"}) options.erase(of_that_call);
    imported.emplace_back(subgraph->backend, options);
  });
  imported.insert(imported.end(), steps_.begin(), steps_.end());
  return imported;
}

std::shared_ptr<TrainingProgram> Recorder::program_for(const TensorSpecs& specs, bool training,
                                                       const Tensors& inputs) {
  std::vector<bool> needed;
  for (const Tensor& input : inputs) needed.push_back(wants_gradient(input));
  const std::vector<std::vector<int>> groups = hooked_groups(inputs);
  CallKey key = call_key(specs, training);
  key.insert(key.end(), needed.begin(), needed.end());
  for (const std::vector<int>& group : groups) {
    key.push_back(std::ssize(group));
    key.insert(key.end(), group.begin(), group.end());
  }
  std::unique_lock lock(mutex_);
  return programs_.find_or_make(key, lock, [&] {
    const std::vector<Step> steps = backends();
    return std::make_shared<TrainingProgram>(
        DerivativeRequest{bound_, specs, training, needed, layers_to_unroll(bound_.graph, steps)},
        groups, steps, flags_);
  });
}

Tensors Recorder::run(const Tensors& arguments, const TensorSpecs& specs, bool training,
                      PlanReport& report) {
  const Tensors inputs = bound_.handles(arguments);
  return program_for(specs, training, inputs)->run(arguments, inputs, report);
}

}  // namespace parton
