#include "runtime/training_program.h"

#include <algorithm>

#include <parton/threads.h>

#include "base/counters.h"
#include "base/error.h"
#include "partition/recipes.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/observer.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/lazy/pending.h"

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

// Whether `work` went without an error. It is for work that no call may ever need.
bool succeeds(FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    if (is_out_of_memory()) throw;
    return false;
  }
}

}  // namespace

struct TrainingProgram::Candidate {
  Derivative derivative;
  std::optional<std::vector<BackwardPart>> backward{};
  std::size_t kernels = 0;
};

TrainingProgram::TrainingProgram(DerivativeRequest request, const TensorSpecs& specs,
                                 std::vector<std::vector<int>> hooked_groups,
                                 std::vector<Step> steps, ExecutorFlags flags)
    : request_(std::move(request)),
      hooked_groups_(std::move(hooked_groups)),
      steps_(std::move(steps)),
      flags_(std::move(flags)) {
  Derivative whole;
  prepare(Preparation::tracing, [&] { whole = differentiate(request_); });
  Candidate chosen;
  prepare(steps_.empty() ? Preparation::tracing : Preparation::partitioning, [&] {
    chosen = carve(whole, specs);
    if (steps_.empty() || !chosen.backward) return;
    // Saved values are row-major between the graphs. A backend that keeps images channels-last
    // would convert each twice, so it is also offered them in that form.
    const std::optional<Derivative> transposed = with_images_saved_channels_last(whole);
    Candidate other;
    saves_channels_last_ = transposed && succeeds([&] { other = carve(*transposed, specs); }) &&
                           other.backward && other.kernels < chosen.kernels;
    if (saves_channels_last_) chosen = std::move(other);
  });

  const Derivative& derivative = chosen.derivative;
  reach_ = std::make_shared<const Reach>(derivative.reach);
  random_draws_ = derivative.random_draws;
  state_updates_ = derivative.state_updates;
  for (const Derivative::Source& source : derivative.sources) {
    if (source.kind == Derivative::Source::Kind::saved) saved_outputs_[source.saved] = source.index;
  }
  forward_ = std::make_unique<Carved>(derivative.forward, flags_);
  if (!chosen.backward) return;
  const std::shared_ptr<Backward> usual = compile(derivative, std::move(*chosen.backward));
  backward_segments_ = usual->segments;
  std::vector<bool> all_used;
  for (const std::vector<int>& reached : *reach_) all_used.push_back(!reached.empty());
  backward_.insert(all_used, usual);
}

// A fault in the backward graph waits for a pass that needs the faulty part.
TrainingProgram::Candidate TrainingProgram::carve(Derivative derivative,
                                                  const TensorSpecs& specs) const {
  derivative.forward = carve(derivative.forward, specs, request_.training);
  Candidate candidate{std::move(derivative)};
  candidate.kernels = count_kernels(candidate.derivative.forward.graph);
  if (candidate.derivative.lacks_a_gradient) return candidate;
  succeeds([&] {
    std::vector<BackwardPart> parts = carve_backward(candidate.derivative);
    for (const BackwardPart& part : parts) candidate.kernels += count_kernels(part.bound.graph);
    candidate.backward = std::move(parts);
  });
  return candidate;
}

BoundGraph TrainingProgram::carve(BoundGraph graph, const TensorSpecs& specs, bool training) const {
  for (const Step& step : steps_) graph = carve_derived(step, graph, specs, training);
  return graph;
}

std::vector<BackwardPart> TrainingProgram::carve_backward(const Derivative& derivative) const {
  std::vector<BackwardPart> parts = cut_backward(derivative, hooked_groups_);
  for (BackwardPart& part : parts) part.bound = carve(part.bound, part.specs, false);
  return parts;
}

std::shared_ptr<TrainingProgram::Backward> TrainingProgram::compile(
    const Derivative& derivative, std::vector<BackwardPart> parts) const {
  ExecutorFlags flags = flags_;
  flags.forward_bulk_size = flags.backward_bulk_size;
  auto backward = std::make_shared<Backward>();
  backward->sources = derivative.sources;
  backward->parts = std::move(parts);
  for (Derivative::Source& source : backward->sources) {
    if (source.kind != Derivative::Source::Kind::saved) continue;
    require(saved_outputs_.contains(source.saved),
            "an operator's gradient reads other values each time that it is derived");
    source.index = saved_outputs_.at(source.saved);
  }
  for (const BackwardPart& part : backward->parts) {
    CachedOp& executor = backward->graphs.emplace_back(part.bound, flags).executor;
    backward->segments += executor.plan_for(part.specs, false).forward_segments;
  }
  return backward;
}

std::shared_ptr<TrainingProgram::Backward> TrainingProgram::backward_for(
    const std::vector<bool>& used_outputs) {
  const std::lock_guard lock(mutex_);
  if (const std::shared_ptr<Backward>* const found = backward_.find(used_outputs)) return *found;
  Derivative derivative;
  prepare(Preparation::tracing, [&] { derivative = differentiate(request_, used_outputs); });
  if (saves_channels_last_) {
    derivative = with_images_saved_channels_last(derivative).value_or(derivative);
  }
  std::vector<BackwardPart> parts;
  prepare(Preparation::partitioning, [&] { parts = carve_backward(derivative); });
  std::shared_ptr<Backward> backward = compile(derivative, std::move(parts));
  if (backward_.insert(used_outputs, backward)) ++counters.plan_evictions;
  return backward;
}

void TrainingProgram::verify_once(Carved& graph, const Tensors& arguments) const {
  if (graph.is_verified) return;
  for (const Step& step : steps_) verify_derived(step, graph.bound, arguments);
  graph.is_verified = true;
}

Tensors TrainingProgram::run(const Tensors& arguments, const TensorSpecs& specs,
                             const Tensors& inputs, PlanReport& report) {
  verify_once(*forward_, arguments);
  Saved saved{{}, std::vector<std::uint64_t>(random_draws_), placement_of(arguments)};
  std::ranges::generate(saved.random_keys, draw_random_key);
  saved.results =
      forward_->executor.run(arguments, specs, request_.training, report, saved.random_keys);
  for (const Derivative::StateUpdate& update : state_updates_) {
    const CpuScope here;
    update.cell->blend(saved.results[update.output], update.momentum);
  }
  report.backward_segments = backward_segments_;
  Tensors outputs =
      placed({saved.results.begin(), saved.results.begin() + std::ssize(*reach_)}, saved.placement);
  return record(
      "a hybridized block", inputs, std::move(outputs),
      [program = shared_from_this(), saved = std::move(saved)](const TapeNode::Call& call) {
        program->deliver_gradients(call, saved);
        return Tensors();
      },
      reach_);
}

void TrainingProgram::deliver_gradients(const TapeNode::Call& call, const Saved& saved) {
  require(!recording_mode(),
          "its backward pass is one compiled graph, which cannot be differentiated again; raise "
          "inline_limit, without static_alloc, or run the block eagerly");
  std::vector<bool> used_outputs;
  for (const Tensor& gradient : call.output_grads) used_outputs.push_back(gradient.defined());
  const std::shared_ptr<Backward> backward = backward_for(used_outputs);
  Tensors values;
  for (const Derivative::Source& source : backward->sources) {
    using Kind = Derivative::Source::Kind;
    values.push_back(source.kind == Kind::head_gradient ? call.output_grads[source.index]
                     : source.kind == Kind::saved       ? saved.results[source.index]
                                                  : key_tensor(saved.random_keys[source.index]));
  }
  flush_pending(flush_cause::hybridized);
  for (std::size_t i = 0; i < backward->parts.size(); ++i) {
    const BackwardPart& part = backward->parts[i];
    Tensors arguments;
    for (const int place : part.arguments) arguments.push_back(values[place]);
    verify_once(backward->graphs[i], arguments);
    PlanReport unreported;
    const Tensors outputs =
        placed(backward->graphs[i].executor.run(arguments, part.specs, false, unreported),
               saved.placement);
    values.insert(values.end(), outputs.begin(), outputs.end());
    for (const auto [output, binding] : part.gradients) call.deliver(binding, outputs[output]);
  }
}

}  // namespace parton
