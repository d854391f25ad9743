#include "runtime/recorder.h"

#include <algorithm>
#include <deque>

#include <parton/threads.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "partition/plugins.h"
#include "partition/recipes.h"
#include "runtime/backward_parts.h"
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

struct TrainingGraphs {
  Derivative derivative;
  std::vector<BackwardPart> backward;

  // Returns how many kernels they have then.
  std::size_t carve(const std::vector<Step>& steps, const TensorSpecs& specs, bool training) {
    for (const Step& step : steps) {
      derivative.forward = carve_derived(step, derivative.forward, specs, training);
      for (BackwardPart& part : backward) {
        part.bound = carve_derived(step, part.bound, part.specs, false);
      }
    }
    std::size_t kernels = count_kernels(derivative.forward.graph);
    for (const BackwardPart& part : backward) kernels += count_kernels(part.bound.graph);
    return kernels;
  }
};

}  // namespace

struct Recorder::Compiled {
  Compiled(TrainingGraphs graphs, ExecutorFlags flags)
      : derivative(std::move(graphs.derivative)),
        parts(std::move(graphs.backward)),
        forward(derivative.forward, flags) {
    flags.forward_bulk_size = flags.backward_bulk_size;
    for (const BackwardPart& part : parts) {
      CachedOp& executor = backward.emplace_back(part.bound, flags);
      backward_segments += executor.plan_for(part.specs, false).forward_segments;
    }
  }

  void deliver_gradients(const TapeNode::Call& call, const Tensors& results,
                         const std::vector<std::uint64_t>& keys, const Device::Impl* placement) {
    require(!recording_mode(),
            "its backward pass is one compiled graph, which cannot be differentiated again; raise "
            "inline_limit, without static_alloc, or run the block eagerly");
    Tensors values;
    for (const Derivative::Source& source : derivative.sources) {
      using Kind = Derivative::Source::Kind;
      if (source.kind == Kind::head_gradient) {
        const Tensor& given = call.output_grads[source.index];
        values.push_back(given.defined() ? given
                                         : invoke("zeros_like", {results[source.index]})[0]);
      } else {
        values.push_back(source.kind == Kind::saved ? results[source.index]
                                                    : key_tensor(keys[source.index]));
      }
    }
    flush_pending(flush_cause::hybridized);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Tensors arguments;
      for (const int place : parts[i].arguments) arguments.push_back(values[place]);
      PlanReport unreported;
      const Tensors outputs =
          placed(backward[i].run(arguments, parts[i].specs, false, unreported), placement);
      values.insert(values.end(), outputs.begin(), outputs.end());
      for (const auto [output, binding] : parts[i].gradients)
        call.deliver(binding, outputs[output]);
    }
  }

  Derivative derivative;
  std::vector<BackwardPart> parts;
  CachedOp forward;
  std::deque<CachedOp> backward;  // For each part.
  int backward_segments = 0;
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
                                                           const Tensors& inputs) {
  std::vector<bool> needed;
  for (const Tensor& input : inputs) needed.push_back(wants_gradient(input));
  const std::vector<std::vector<int>> groups = hooked_groups(inputs);
  std::vector<std::int64_t> key = call_key(specs, training);
  key.insert(key.end(), needed.begin(), needed.end());
  for (const std::vector<int>& group : groups) {
    key.push_back(std::ssize(group));
    key.insert(key.end(), group.begin(), group.end());
  }
  const std::lock_guard lock(mutex_);
  if (const std::shared_ptr<Compiled>* const found = compiled_.find(key)) return *found;

  const auto with_parts = [&](const Derivative& derivative) {
    return TrainingGraphs{derivative, cut_backward(derivative, groups)};
  };
  TrainingGraphs graphs;
  prepare(Preparation::tracing,
          [&] { graphs = with_parts(differentiate(bound_, specs, training, needed)); });
  if (const std::vector<Step> steps = backends(); !steps.empty()) {
    prepare(Preparation::partitioning, [&] {
      // Saved values are row-major between the graphs. A backend that keeps images channels-last
      // would convert each twice, so it is also offered them in that form.
      const std::optional<Derivative> transposed =
          with_images_saved_channels_last(graphs.derivative);
      const std::size_t kernels = graphs.carve(steps, specs, training);
      if (!transposed) return;
      TrainingGraphs other = with_parts(*transposed);
      if (other.carve(steps, specs, training) < kernels) graphs = std::move(other);
    });
  }
  auto compiled = std::make_shared<Compiled>(std::move(graphs), flags_);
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
  const std::shared_ptr<Compiled> compiled = compiled_for(specs, training, inputs);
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
                  compiled->deliver_gradients(call, results, keys, placement);
                  return Tensors();
                });
}

}  // namespace parton
