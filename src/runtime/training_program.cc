#include "runtime/training_program.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/devices.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/observer.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/lazy/pending.h"

namespace parton {

TrainingProgram::TrainingProgram(DerivativeRequest request,
                                 std::vector<std::vector<int>> hooked_groups,
                                 std::vector<Step> steps, ExecutorFlags flags)
    : request_(std::move(request)),
      hooked_groups_(std::move(hooked_groups)),
      steps_(std::move(steps)),
      flags_(std::move(flags)) {
  flags_.weights_change = true;
  Derivative derivative;
  timed_as(Preparation::tracing, [&] { derivative = differentiate(request_); });
  layouts_ = ask_for_layouts(derivative);
  save_in_layouts(derivative, layouts_);
  reach_ = std::make_shared<const Reach>(derivative.reach);
  effects_ = derivative.effects;
  forward_specs_ = derivative.forward_specs;
  for (const Derivative::Source& source : derivative.sources) {
    if (source.kind == Derivative::Source::Kind::saved) saved_outputs_[source.saved] = source.index;
  }
  forward_ = std::make_unique<Carved>(carve(derivative.forward, forward_specs_), flags_);
  if (derivative.lacks_a_gradient) return;
  std::vector<bool> all_used;
  for (const std::vector<int>& reached : *reach_) all_used.push_back(!reached.empty());
  try {
    const std::shared_ptr<Backward> usual = compile_backward(derivative);
    backward_segments_ = usual->segments;
    backward_.insert(all_used, usual);
  } catch (const Error&) {  // The fault waits for a pass that needs the faulty part.
    if (is_out_of_memory()) throw;
  }
}

SavedLayouts TrainingProgram::ask_for_layouts(const Derivative& derivative) const {
  const std::vector<Value> saved = saved_activations(derivative);
  SavedLayouts layouts;
  for (const Step& step : steps_) {
    std::vector<Shape> answers;
    timed_as(Preparation::partitioning,
             [&] { answers = saved_layouts(step, derivative.forward.graph, saved); });
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (!std::is_sorted(answers[i].begin(), answers[i].end()))
        layouts.emplace(saved[i], answers[i]);
    }
  }
  return layouts;
}

BoundGraph TrainingProgram::carve(BoundGraph graph, const TensorSpecs& specs) const {
  for (const Step& step : steps_) {
    timed_as(Preparation::partitioning, [&] { graph = carve_derived(step, graph, specs); });
  }
  return graph;
}

std::shared_ptr<TrainingProgram::Backward> TrainingProgram::compile_backward(
    const Derivative& derivative) const {
  ExecutorFlags flags = flags_;
  flags.forward_bulk_size = flags.backward_bulk_size;
  auto backward = std::make_shared<Backward>();
  backward->sources = derivative.sources;
  for (Derivative::Source& source : backward->sources) {
    if (source.kind != Derivative::Source::Kind::saved) continue;
    require(saved_outputs_.contains(source.saved),
            "an operator's gradient reads other values each time that it is derived");
    source.index = saved_outputs_.at(source.saved);
  }
  timed_as(Preparation::tracing,
           [&] { backward->parts = cut_backward(derivative, hooked_groups_); });
  for (const BackwardPart& part : backward->parts) {
    CachedOp& executor =
        backward->graphs.emplace_back(carve(part.bound, part.specs), flags).executor;
    backward->segments += executor.plan_for(part.specs, false).forward_segments;
  }
  return backward;
}

std::shared_ptr<TrainingProgram::Backward> TrainingProgram::backward_for(
    const std::vector<bool>& used_outputs) {
  std::unique_lock lock(mutex_);
  return backward_.find_or_make(used_outputs, lock, [&] {
    Derivative derivative;
    timed_as(Preparation::tracing, [&] { derivative = differentiate(request_, used_outputs); });
    save_in_layouts(derivative, layouts_);
    return compile_backward(derivative);
  });
}

void TrainingProgram::verify_once(Carved& graph, const Tensors& arguments) const {
  if (graph.is_verified) return;
  for (const Step& step : steps_) verify_derived(step, graph.bound, arguments);
  graph.is_verified = true;
}

Tensors TrainingProgram::run(const Tensors& arguments, const Tensors& inputs, PlanReport& report) {
  Tensors keyed = arguments;
  while (keyed.size() < forward_specs_.size()) keyed.push_back(key_tensor(draw_random_key()));
  verify_once(*forward_, keyed);
  Saved saved{forward_->executor.run(keyed, forward_specs_, request_.training, report),
              request_.bound.placement(arguments)};
  apply_updates(effects_, request_.bound, arguments,
                std::span(saved.results).subspan(reach_->size()));
  report.backward_segments = backward_segments_;
  Tensors outputs = placed_as_computed(
      {saved.results.begin(), saved.results.begin() + std::ssize(*reach_)}, saved.placement);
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
    const bool is_saved = source.kind == Derivative::Source::Kind::saved;
    values.push_back((is_saved ? saved.results : call.output_grads)[source.index]);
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
    const Tensors at_home = placed_as_computed(outputs, saved.placement);
    for (const auto [output, binding] : part.gradients) {
      // The gradient of data goes back to where the data came from.
      const bool is_weight = request_.bound.bindings[binding].is_weight();
      call.deliver(binding, (is_weight ? at_home : outputs)[output]);
    }
  }
}

}  // namespace parton
