#include "gluon/hybrid.h"

#include <algorithm>

#include <parton/autograd.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/pending.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

TracedGraph trace_forward(const Block::Impl& block, const TensorSpecs& specs) {
  Trace trace;
  Tensors arguments;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    std::string name = specs.size() == 1 ? "data" : fmt::format("data{}", i);
    if (block.imported && i < block.imported->input_names.size()) {
      name = block.imported->input_names[i];
    }
    arguments.push_back(trace.add_argument(name, specs[i]));
  }
  return trace.finish(block.forward(arguments));
}

TracedGraph trace_block(const Block::Impl& block, const TensorSpecs& specs, bool training) {
  const autograd::ModeScope mode(training);
  const CallFrame frame(block, /*starts_graph=*/true);
  Captures captures;
  TracedGraph traced = trace_forward(block, specs);
  traced.guards.captures = captures.finish();
  ++counters.traces;
  return traced;
}

// A SymbolBlock has a graph before it has seen any input.
BoundGraph bind_imported(const ImportedGraph& imported) {
  BoundGraph bound{imported.graph, {}};
  for (const ImportedGraph::Source& source : imported.sources) {
    bound.bindings.push_back(
        {source.argument, source.parameter != nullptr ? source.parameter->impl().cell : nullptr});
  }
  return bound;
}

}  // namespace

HybridizeRequest::HybridizeRequest(const HybridizeFlags& flags, const Options& kwargs)
    : flags(flags) {
  if (!flags.backend.empty()) {
    require(flags.active, "backend '{}' cannot apply to a block that is not active", flags.backend);
    step.emplace(flags.backend, kwargs);
  } else if (!kwargs.empty()) {
    fail(
        "kwargs are options for a backend, but none is named for {{{}}}; the backends are: {}. "
        "Flags such as static_alloc go in the struct before the kwargs",
        to_string(kwargs), join(backend_names()));
  }
}

Hybrid::State Hybrid::after(const HybridizeRequest& request) const {
  const HybridizeFlags& given = request.flags;
  State next = given.clear ? State{.structure_version = block_.structure_version} : state_;
  next.active = given.active;
  ExecutorFlags& flags = next.flags;
  flags.partition_if_dynamic = given.partition_if_dynamic.value_or(flags.partition_if_dynamic);
  flags.static_alloc = given.static_alloc.value_or(flags.static_alloc);
  flags.static_shape = given.static_shape.value_or(flags.static_shape);
  flags.inline_limit = given.inline_limit.value_or(flags.inline_limit);
  flags.forward_bulk_size = given.forward_bulk_size.value_or(flags.forward_bulk_size);
  flags.backward_bulk_size = given.backward_bulk_size.value_or(flags.backward_bulk_size);
  flags.check();
  if (request.step) next.steps.push_back(*request.step);
  for (std::shared_ptr<const Variant>& variant : next.variants) {  // Their executors are outdated.
    variant = std::make_shared<const Variant>(
        Variant{variant->guards, variant->bound, variant->steps_applied});
  }
  return next;
}

void Hybrid::check(const HybridizeRequest& request) const {
  const std::lock_guard lock(mutex_);
  after(request);
}

void Hybrid::hybridize(const HybridizeRequest& request) {
  const std::lock_guard lock(mutex_);
  state_ = after(request);
  if (state_.active) warn_of_idle_hooks();
}

void Hybrid::drop_stale_variants(State& state) const {
  const auto is_stale = [](const auto& variant) { return variant->guards.captures->is_stale(); };
  if (std::erase_if(state.variants, is_stale) == 0 ||
      ++state.stale_traces != traces_before_warning) {
    return;
  }
  warn(
      fmt::format("{} has been traced again {} times, since a tensor that its forward reads keeps "
                  "changing; make that tensor an input or a parameter",
                  block_.type_name(), state.stale_traces));
}

// Takes the variant out of `state`, if it is there.
Hybrid::Variant Hybrid::find_or_trace(State& state, const Samples& samples, bool training) const {
  if (state.structure_version != block_.structure_version) {
    state.structure_version = block_.structure_version;
    state.variants.clear();
    state.baked.clear();
  }
  drop_stale_variants(state);
  const auto found = std::ranges::find_if(state.variants, [&](const auto& variant) {
    return variant->guards.admit(samples.specs, training);
  });
  if (found != state.variants.end()) {
    Variant variant = **found;
    state.variants.erase(found);
    variant.bound.graph.infer(
        variant.bound.describe_inputs(samples.specs));  // Bad inputs fail here, not in a step.
    return variant;
  }
  TracedGraph traced;
  prepare(Preparation::tracing, [&] { traced = trace_block(block_, samples.specs, training); });
  return {std::move(traced.guards), std::move(traced.bound)};
}

PartitionReport Hybrid::apply_next_step(State& state, Variant& variant,
                                        const Samples& samples) const {
  const Step& step = state.steps[variant.steps_applied];
  StepResult result;
  prepare(Preparation::partitioning,
          [&] { result = apply_step(step, variant.bound, samples, state.made); });
  variant.bound = std::move(result.bound);
  state.proven_steps = std::max(state.proven_steps, ++variant.steps_applied);
  for (const MadeParameter& made : result.made) {
    state.made.push_back(made);
    state.made_parameters.push_back(block_.make_parameter(made.name, made.cell));
    state.made_parameters.back()->impl().set_differentiable(!made.is_state);
  }
  for (const MadeParameter& baked : result.baked) {
    if (std::ranges::count(state.baked, baked.cell, &BakedParameter::cell) > 0) continue;
    state.baked.push_back({baked.name, step.backend->name(), baked.cell, baked.cell->version()});
  }
  return std::move(result.report);
}

void Hybrid::keep(State& state, Variant variant) {
  ExecutorFlags flags = state.flags;
  flags.strict_backends = strict_backends(state.steps);
  variant.executors = {std::make_shared<CachedOp>(variant.bound, flags),
                       std::make_shared<Recorder>(variant.bound, flags, state.steps)};
  variant.device = nullptr;
  variant.device_executors = {};
  state.variants.insert(state.variants.begin(),
                        std::make_shared<const Variant>(std::move(variant)));
  if (state.variants.size() <= max_traces) return;
  state.variants.pop_back();
  ++counters.trace_evictions;
}

// Null unless there is one that can run as it is.
std::shared_ptr<const Hybrid::Variant> Hybrid::ready_variant(const TensorSpecs& specs,
                                                             bool training) {
  auto& variants = state_.variants;
  const auto found = std::ranges::find_if(
      variants, [&](const auto& variant) { return variant->guards.admit(specs, training); });
  if (found == variants.end() || !(*found)->executors.unrecorded ||
      state_.structure_version != block_.structure_version) {
    return nullptr;
  }
  std::rotate(variants.begin(), found, found + 1);
  return variants.front();
}

std::shared_ptr<const Hybrid::Variant> Hybrid::build_variant(const Samples& samples,
                                                             bool training) {
  State next = state_;
  Variant variant = find_or_trace(next, samples, training);
  while (variant.steps_applied < next.steps.size()) {
    try {
      apply_next_step(next, variant, samples);
    } catch (const Error& error) {
      // A step that has never worked would fail every later call too.
      if (variant.steps_applied < next.proven_steps || is_out_of_memory()) throw;
      next.steps.erase(next.steps.begin() + static_cast<std::ptrdiff_t>(variant.steps_applied),
                       next.steps.end());
      keep(next, std::move(variant));
      state_ = std::move(next);
      rethrow_saying(fmt::format("{} (the block goes on without this backend and any after it)",
                                 error.what()));
    }
  }
  keep(next, std::move(variant));
  state_ = std::move(next);
  return state_.variants.front();
}

PartitionReport Hybrid::optimize_for(const Tensors& inputs, const HybridizeRequest& request) {
  const Samples samples{specs_of(inputs), inputs};
  const std::lock_guard lock(mutex_);
  State next = after(request);
  Variant variant = find_or_trace(next, samples, false);
  PartitionReport report;
  while (variant.steps_applied < next.steps.size()) {
    report = apply_next_step(next, variant, samples);
  }
  keep(next, std::move(variant));
  next.variants.front()->executors.unrecorded->plan_for(samples.specs, false);
  state_ = std::move(next);
  signature_ = samples.specs;
  warn_of_idle_hooks();
  return report;
}

Hybrid::Executors Hybrid::executors_for(const Variant& variant, const Tensors& inputs,
                                        const TensorSpecs& specs) {
  const LazyDevice* const device = state_.steps.empty() ? LazyDevice::for_inputs(inputs) : nullptr;
  if (device == nullptr) return variant.executors;
  if (variant.device != device) {
    ExecutorFlags flags = state_.flags;
    flags.on_device = true;
    flags.strict_backends = strict_backends({device->step()});
    variant.device_executors = {
        std::make_shared<CachedOp>(device->partition(variant.bound, inputs, specs).bound, flags),
        std::make_shared<Recorder>(variant.bound, flags, std::vector{device->step()})};
    variant.device = device;
  }
  return variant.device_executors;
}

Tensors Hybrid::call(const Tensors& inputs) {
  TensorSpecs specs = specs_of(inputs);
  const bool training = training_mode();
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Variant> variant;
  Executors executors;
  if (state_.active) {
    flush_pending(flush_cause::hybridized);
    variant = ready_variant(specs, training);
    if (!variant) variant = build_variant({specs, inputs}, training);
    executors = executors_for(*variant, inputs, specs);
    variant->guards.captures->note_call();
    warn_of_changed_baked_parameters();
  }
  lock.unlock();

  PlanReport report;
  Tensors outputs = !variant ? block_.forward(inputs)
                    : recording_mode() || executors.recorded->spans_ranks(training)
                        ? executors.recorded->run(inputs, specs, training, report)
                        : placed(executors.unrecorded->run(inputs, specs, training, report),
                                 placement_of(inputs));
  lock.lock();
  report.cached_traces = static_cast<int>(state_.variants.size());
  if (variant) latest_plan_ = report;
  signature_ = std::move(specs);
  return outputs;
}

Hybrid::InferenceGraph Hybrid::inference_graph() {
  const std::lock_guard lock(mutex_);
  if (!signature_) {
    require(block_.imported && state_.steps.empty(),
            "it has no input signature yet; call it, or optimize_for, on a sample first");
    return {bind_imported(*block_.imported), {}};
  }
  const Samples samples{*signature_, Tensors(signature_->size())};
  std::shared_ptr<const Variant> variant = ready_variant(samples.specs, false);
  if (!variant) variant = build_variant(samples, false);
  warn_of_changed_baked_parameters();
  const BoundGraph& bound = variant->bound;
  return {{bound.graph.infer(bound.describe_inputs(samples.specs)), bound.bindings},
          variant->guards};
}

bool Hybrid::is_active() const {
  const std::lock_guard lock(mutex_);
  return state_.active;
}

PlanReport Hybrid::latest_plan() const {
  const std::lock_guard lock(mutex_);
  if (!latest_plan_) {
    fail("plan: {} has not run as a graph yet; hybridize it, and call it", block_.type_name());
  }
  return *latest_plan_;
}

std::vector<std::shared_ptr<Parameter>> Hybrid::made_parameters() const {
  const std::lock_guard lock(mutex_);
  return state_.made_parameters;
}

void Hybrid::warn_of_idle_hooks() const {
  const std::vector<std::string> paths = block_.hooked_descendants();
  if (paths.empty()) return;
  warn(fmt::format(
      "the forward hooks of {} will not run: children of a hybridized {} are traced into its graph",
      join(paths), block_.type_name()));
}

void Hybrid::warn_of_changed_baked_parameters() {
  std::erase_if(state_.baked, [](const BakedParameter& baked) {
    if (baked.cell->version() == baked.version) return false;
    warn(
        fmt::format("parameter '{}' has changed, but a pass of backend '{}' replaced it with "
                    "values made from the old ones; partition again with clear=true to use it",
                    baked.name, baked.backend));
    return true;
  });
}

}  // namespace parton
