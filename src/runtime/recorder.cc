#include "runtime/recorder.h"

#include <algorithm>

#include <parton/threads.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "partition/plugins.h"
#include "partition/recipes.h"
#include "runtime/differentiate.h"
#include "tensor/mode.h"
#include "tensor/observer.h"
#include "tensor/pending.h"
#include "tensor/placement.h"
#include "tensor/random_keys.h"
#include "tensor/tape.h"

namespace parton {
namespace {

std::size_t count_kernels(const Symbol& graph) {
  std::size_t count = 0;
  for (const Node& node : graph.nodes()) {
    if (node.subgraph() == nullptr) {
      count += node.is_variable() ? 0 : 1;
      continue;
    }
    const std::shared_ptr<const Recipe> recipe =
        node.has_specs() ? recipe_for(node, num_threads()) : nullptr;
    count += recipe ? recipe->kernels().size() : count_kernels(node.subgraph()->body);
  }
  return count;
}

// Saved values are row-major between the two graphs. A backend that keeps images channels-last
// would convert each twice, so it is also offered them in that form, and its kernels are counted.
Derivative carved(Derivative derivative, const std::vector<Step>& steps, const TensorSpecs& specs,
                  bool training) {
  const auto carve = [&](Derivative& graphs) {
    for (const Step& step : steps) {
      graphs.forward = carve_derived(step, graphs.forward, specs, training);
      graphs.backward = carve_derived(step, graphs.backward, graphs.backward_specs, false);
    }
    return count_kernels(graphs.forward.graph) + count_kernels(graphs.backward.graph);
  };
  std::optional<Derivative> other = with_images_saved_channels_last(derivative);
  const std::size_t kernels = carve(derivative);
  return other && carve(*other) < kernels ? std::move(*other) : std::move(derivative);
}

}  // namespace

struct Recorder::Compiled {
  Compiled(Derivative derived, const ExecutorFlags& flags, const ExecutorFlags& backward_flags)
      : derivative(std::move(derived)),
        forward(derivative.forward, flags),
        backward(derivative.backward, backward_flags),
        backward_segments(backward.plan_for(derivative.backward_specs, false).forward_segments) {}

  Tensors gradients(const TapeNode::Call& call, const Tensors& results,
                    const std::vector<std::uint64_t>& keys, const Device::Impl* placement) {
    require(!recording_mode(),
            "its backward pass is one compiled graph, which cannot be differentiated again; raise "
            "inline_limit, without static_alloc, or run the block eagerly");
    Tensors arguments;
    for (const Derivative::Source& source : derivative.sources) {
      using Kind = Derivative::Source::Kind;
      if (source.kind == Kind::head_gradient) {
        const Tensor& given = call.output_grads[source.index];
        arguments.push_back(given.defined() ? given
                                            : invoke("zeros_like", {results[source.index]})[0]);
      } else {
        arguments.push_back(source.kind == Kind::saved ? results[source.index]
                                                       : key_tensor(keys[source.index]));
      }
    }
    PlanReport unreported;
    flush_pending(flush_cause::hybridized);
    const Tensors outputs =
        placed(backward.run(arguments, derivative.backward_specs, false, unreported), placement);
    Tensors by_binding(call.needed.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      by_binding[derivative.bindings[i]] = outputs[i];
    }
    return by_binding;
  }

  Derivative derivative;
  CachedOp forward;
  CachedOp backward;
  int backward_segments;
};

Recorder::Recorder(BoundGraph bound, const ExecutorFlags& flags, std::vector<Step> steps)
    : bound_(std::move(bound)), flags_(flags), steps_(std::move(steps)) {
  if (is_small() || has_dynamic_nodes(bound_.graph)) {
    inlined_ = in_program_order(flatten_subgraphs(bound_.graph));
  }
}

bool Recorder::is_small() const {
  if (flags_.static_alloc ||
      std::ssize(bound_.graph.nodes()) - std::ssize(bound_.bindings) > flags_.inline_limit) {
    return false;
  }
  return std::ranges::none_of(bound_.graph.nodes(),
                              [](const Node& node) { return node.subgraph() != nullptr; });
}

// The backends of an imported file's subgraphs, and then those of the block's own steps.
std::vector<Step> Recorder::backends() const {
  std::vector<Step> imported;
  visit_nested(bound_.graph, [&](const Node& node) {
    const Subgraph* const subgraph = node.subgraph();
    const Backend* const backend =
        subgraph != nullptr ? try_find_backend(subgraph->backend) : nullptr;
    if (backend == nullptr || std::ranges::count(steps_, backend, &Step::backend) +
                                      std::ranges::count(imported, backend, &Step::backend) >
                                  0) {
      return;
    }
    imported.emplace_back(subgraph->backend, subgraph->options);
  });
  imported.insert(imported.end(), steps_.begin(), steps_.end());
  return imported;
}

std::shared_ptr<Recorder::Compiled> Recorder::compiled_for(const TensorSpecs& specs, bool training,
                                                           const std::vector<bool>& needed) {
  std::vector<std::int64_t> key = call_key(specs, training);
  key.insert(key.end(), needed.begin(), needed.end());
  const std::lock_guard lock(mutex_);
  if (const std::shared_ptr<Compiled>* const found = compiled_.find(key)) return *found;

  Derivative derivative;
  prepare(Preparation::tracing,
          [&] { derivative = differentiate(bound_, specs, training, needed); });
  if (const std::vector<Step> steps = backends(); !steps.empty()) {
    prepare(Preparation::partitioning,
            [&] { derivative = carved(std::move(derivative), steps, specs, training); });
  }
  ExecutorFlags backward_flags = flags_;
  backward_flags.forward_bulk_size = flags_.backward_bulk_size;
  auto compiled = std::make_shared<Compiled>(std::move(derivative), flags_, backward_flags);
  if (compiled_.insert(key, compiled)) ++counters.plan_evictions;
  return compiled;
}

Tensors Recorder::run(const Tensors& arguments, const TensorSpecs& specs, bool training,
                      PlanReport& report) {
  const Tensors inputs = bound_.handles(arguments);
  if (inlined_) {
    report = {.inlined = true};
    return invoke(*inlined_, inputs);
  }
  std::vector<bool> needed;
  for (const Tensor& input : inputs) needed.push_back(wants_gradient(input));
  const std::shared_ptr<Compiled> compiled = compiled_for(specs, training, needed);
  std::vector<std::uint64_t> keys(compiled->derivative.random_draws);
  std::ranges::generate(keys, draw_random_key);
  Tensors results = compiled->forward.run(arguments, specs, training, report, keys);
  for (const Derivative::StateUpdate& update : compiled->derivative.state_updates) {
    const CpuScope here;
    update.cell->blend(results[update.output], update.momentum);
  }
  report.backward_segments = compiled->backward_segments;
  const Device::Impl* const placement = placement_of(arguments);
  Tensors outputs(results.begin(), results.begin() + std::ssize(bound_.graph.outputs()));
  return record("a hybridized block", inputs, placed(std::move(outputs), placement),
                [compiled, results = std::move(results), keys = std::move(keys),
                 placement](const TapeNode::Call& call) {
                  return compiled->gradients(call, results, keys, placement);
                });
}

}  // namespace parton
