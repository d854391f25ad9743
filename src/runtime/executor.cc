#include "runtime/executor.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "graph/splice.h"
#include "runtime/devices.h"
#include "runtime/regions.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/ranks.h"

namespace parton {
namespace {

bool is_too_small_to_derive(const Symbol& graph, const ExecutorFlags& flags) {
  return !flags.static_alloc &&
         std::ssize(graph.nodes()) - std::ssize(graph.inputs()) <= flags.inline_limit &&
         std::ranges::none_of(graph.nodes(), &Node::subgraph);
}

bool names_a_backend(const Symbol& graph) {
  return any_nested(graph, [](const Node& node) {
    return node.subgraph() != nullptr && !node.subgraph()->backend.empty();
  });
}

}  // namespace

Executor::Executor(const BoundGraph& bound, const ExecutorFlags& flags,
                   const std::vector<Step>& steps)
    : bound_(bound),
      flags_(flags),
      steps_(steps),
      trains_across_ranks_(has_collective_nodes(bound.graph, true)),
      shape_bindings_(shape_inputs_of(bound.graph)) {
  std::erase_if(shape_bindings_, [&](int input) { return !bound.bindings[input].is_argument(); });
  if (!shape_bindings_.empty()) return;
  if (has_dynamic_nodes(bound.graph)) {
    // Without a backend, recording each operator is as fast, and can be differentiated again.
    is_inlined_when_recorded_ = steps.empty() && !names_a_backend(bound.graph);
    ExecutorFlags inner = flags;
    inner.counts_fallbacks |= names_a_backend(bound.graph);
    regions_ = std::make_unique<Regions>(bound, inner, steps);
  } else {
    is_inlined_when_recorded_ = is_too_small_to_derive(bound.graph, flags);
    unrecorded_ = std::make_unique<CachedOp>(bound, flags);
    recorded_ = std::make_unique<Recorder>(bound, flags, steps);
  }
  if (is_inlined_when_recorded_ || trains_across_ranks_) {
    program_ = in_program_order(flatten_subgraphs(bound.graph));
  }
}

Executor::~Executor() = default;

void Executor::plan_for(const TensorSpecs& specs) {
  if (unrecorded_) unrecorded_->plan_for(specs, false);
}

Tensors Executor::run(const Tensors& arguments, const TensorSpecs& specs, bool training,
                      PlanReport& report) {
  if (!shape_bindings_.empty())
    return specialized_for(arguments)->run(arguments, specs, training, report);
  const bool recording = recording_mode();
  if ((recording && is_inlined_when_recorded_) ||
      (training && trains_across_ranks_ && has_other_ranks())) {
    return run_inlined(arguments, report);
  }
  if (recording && recorded_) return recorded_->run(arguments, specs, training, report);
  return placed_as_computed(regions_ ? regions_->run(arguments, training, report)
                                     : unrecorded_->run(arguments, specs, training, report),
                            bound_.placement(arguments));
}

std::shared_ptr<Executor> Executor::specialized_for(const Tensors& arguments) {
  CallKey key;
  for (const int input : shape_bindings_) {
    const Tensor& value = arguments[bound_.bindings[input].argument];
    const CallKey spec = call_key({value.spec()}, false);
    const std::vector<std::int64_t> elements = value.to_vector<std::int64_t>();
    key.insert(key.end(), spec.begin(), spec.end());
    key.insert(key.end(), elements.begin(), elements.end());
  }
  std::unique_lock lock(mutex_);
  return specializations_.find_or_make(key, lock, [&] {
    BoundGraph bound = bound_;
    for (const int input : shape_bindings_) {
      bound.bindings[input] = {.constant = arguments[bound_.bindings[input].argument]};
    }
    return std::make_shared<Executor>(bound, flags_, steps_);
  });
}

Tensors Executor::run_inlined(const Tensors& arguments, PlanReport& report) const {
  if (!flags_.strict_backends.empty()) {
    visit_nested(bound_.graph, [&](const Node& node) {
      const std::string violation =
          flags_.strict_violation(node, "training across ranks runs operator by operator");
      require(violation.empty(), "{}", violation);
    });
  }
  report = {.inlined = true};
  return invoke(program_, bound_.handles(arguments));
}

}  // namespace parton
