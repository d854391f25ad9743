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

struct TracedBlock : TracedGraph {
  bool adds_to_cache = false;
};

TracedBlock trace_forward(const Block::Impl& block, const CallKind& call) {
  Trace trace;
  const std::size_t count = call.specs.size() - (call.cache.has_past ? 2 : 0);
  Tensors arguments;
  for (std::size_t i = 0; i < count; ++i) {
    std::string name = count == 1 ? "data" : fmt::format("data{}", i);
    if (block.imported && i < block.imported->input_names.size()) {
      name = block.imported->input_names[i];
    }
    arguments.push_back(trace.add_argument(name, call.specs[i]));
  }
  Tensors past;
  if (call.cache.has_past) {
    past.push_back(trace.add_argument(cache_input_name, call.specs[count]));
    past.push_back(trace.add_argument(cache_length_name, call.specs[count + 1]));
  }
  KVCache cache = cache_in_forward(call.cache, past);
  Tensors outputs = block.forward(arguments, call.cache.is_active ? &cache : nullptr);
  const bool adds_to_cache = !cache.impl().added.empty();
  if (adds_to_cache) outputs.push_back(cache.impl().all_added());
  return {trace.finish(outputs), adds_to_cache};
}

TracedBlock trace_block(const Block::Impl& block, const CallKind& call) {
  const autograd::ModeScope mode(call.training);
  const CallFrame frame(block, /*starts_graph=*/true);
  Captures captures;
  TracedBlock traced = trace_forward(block, call);
  traced.guards.captures = captures.finish();
  ++counters.traces;
  return traced;
}

bool takes_inputs(const BoundGraph& source, const TensorSpecs& specs) {
  try {
    source.graph.infer(source.describe_inputs(specs));
    return true;
  } catch (const Error&) {
    return false;
  }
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

std::optional<Step> HybridizeRequest::step_for(const std::string& backend, const Options& kwargs,
                                               bool active) {
  if (!backend.empty()) {
    require(active, "backend '{}' cannot apply to a block that is not active", backend);
    return Step(backend, kwargs);
  }
  if (kwargs.empty()) return std::nullopt;
  fail(
      "kwargs are options for a backend, but none is named for {{{}}}; the backends are: {}. "
      "Flags such as static_alloc go in the struct before the kwargs",
      to_string(kwargs), join(backend_names()));
}

// A partition in the making. It copies what it needs from the state, and so works without the lock.
struct Hybrid::Draft {
  Draft(const State& state, const Variant& variant, const CallKind& call)
      : flags(state.flags),
        steps(call.device != nullptr ? std::vector{call.device->step()} : state.steps),
        made(state.made),
        known(made.size()),
        candidates(variant.partitions.candidates(call)),
        partition{variant.source, call.device} {}

  // Starts from an earlier partition if the backends answer alike for these shapes, and otherwise
  // from the source graph.
  void resume(const BoundGraph& source, const Samples& samples) {
    const auto hold = [&](const ShapeVerdicts& verdicts) { return verdicts.hold_for(samples); };
    timed_as(Preparation::partitioning, [&] {
      source.graph.infer(source.describe_inputs(samples.specs));  // Bad inputs fail here.
      const auto found = std::ranges::find_if(candidates, [&](const Partitions::Shared& candidate) {
        return std::ranges::all_of(candidate->verdicts, hold);
      });
      if (found != candidates.end()) partition = *(origin = *found);
    });
  }

  void apply_steps(const Samples& samples) {
    for (; partition.steps_applied < steps.size(); ++partition.steps_applied) {
      const Step& step = steps[partition.steps_applied];
      StepResult result;
      timed_as(Preparation::partitioning,
               [&] { result = apply_step(step, partition.bound, samples, made); });
      partition.bound = std::move(result.bound);
      partition.verdicts.insert(partition.verdicts.end(), result.verdicts.begin(),
                                result.verdicts.end());
      if (!result.training_refusal.empty()) partition.training_refusal = result.training_refusal;
      made.insert(made.end(), result.made.begin(), result.made.end());
      for (const MadeParameter& old : result.baked) {
        baked.push_back({old.name, step.backend->name(), old.cell, old.cell->version()});
      }
      report = std::move(result.report);
    }
  }

  // A device's passes hold only for prediction, so recorded calls on it start from `source`.
  void add_executors(const BoundGraph& source) {
    if (partition.unrecorded) return;
    flags.counts_fallbacks = partition.device != nullptr;
    flags.strict_backends = strict_backends(steps);
    partition.unrecorded = std::make_shared<Executor>(partition.bound, flags, steps);
    partition.recorded = partition.device != nullptr
                             ? std::make_shared<Executor>(source, flags, steps)
                             : partition.unrecorded;
  }

  // Whether another thread has changed the steps or made parameters since this draft copied them.
  bool is_outdated(const State& state) const {
    return partition.device == nullptr &&
           (state.steps.size() != steps.size() || state.made.size() != known);
  }

  ExecutorFlags flags;
  std::vector<Step> steps;
  std::vector<MadeParameter> made;
  std::size_t known;  // How many of `made` came from the state.
  std::vector<Partitions::Shared> candidates;
  Partitions::Shared origin;
  Partition partition;
  std::vector<BakedParameter> baked;
  PartitionReport report;  // Of the last step.
};

std::shared_ptr<Hybrid::State> Hybrid::after(const HybridizeRequest& request) const {
  auto next = std::make_shared<State>(
      request.clear ? State{.structure_version = block_.structure_version} : *state_);
  next->active = request.active;
  request.update_flags(next->flags);
  if (request.step) {  // One request may serve several blocks, and each needs its own StepMemory.
    Step& step = next->steps.emplace_back(*request.step);
    step.memory = std::make_shared<StepMemory>();
    step.memory->lent = request.step->memory->lent;
  }
  for (std::shared_ptr<Variant>& variant : next->variants) {
    variant = std::make_shared<Variant>(Variant{variant->guards, variant->source, variant->cache,
                                                variant->adds_to_cache,
                                                variant->partitions.without_executors()});
  }
  return next;
}

void Hybrid::check(const HybridizeRequest& request) const {
  const Lock lock(mutex_);
  after(request);
}

void Hybrid::hybridize(const HybridizeRequest& request) {
  const Lock changing(changes_);
  const Lock lock(mutex_);
  state_ = after(request);
  if (state_->active) warn_of_idle_hooks();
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

std::shared_ptr<Hybrid::Variant> Hybrid::find_variant(State& state, const CallKind& call) const {
  if (state.structure_version != block_.structure_version) {
    state.structure_version = block_.structure_version;
    state.variants.clear();
    state.baked.clear();
  }
  const auto found = std::ranges::find_if(state.variants, [&](const auto& variant) {
    return variant->cache == call.cache && variant->guards.admit(call.specs, call.training);
  });
  if (found == state.variants.end()) return nullptr;
  std::rotate(state.variants.begin(), found, found + 1);
  return state.variants.front();
}

std::shared_ptr<Hybrid::Variant> Hybrid::find_or_trace(State& state, const CallKind& call,
                                                       Lock& lock) {
  if (std::shared_ptr<Variant> found = find_variant(state, call)) return found;
  const auto tracing = tracers_.lock(true, lock);
  if (std::shared_ptr<Variant> found = find_variant(state, call)) return found;
  drop_stale_variants(state);
  lock.unlock();
  TracedBlock traced;
  timed_as(Preparation::tracing, [&] { traced = trace_block(block_, call); });
  auto variant = std::make_shared<Variant>(
      Variant{std::move(traced.guards), std::move(traced.bound), call.cache, traced.adds_to_cache});
  lock.lock();
  state.variants.insert(state.variants.begin(), variant);
  if (state.variants.size() > max_traces) {
    state.variants.pop_back();
    ++counters.trace_evictions;
  }
  return variant;
}

void Hybrid::explaining_shapes(const Variant& variant, const CallKind& call,
                               FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error&) {
    if (is_out_of_memory() || takes_inputs(variant.source, call.specs)) throw;
    Lock lock(mutex_);
    const auto tracing = tracers_.lock(true, lock);
    lock.unlock();
    trace_block(block_, call);
    throw;
  }
}

void Hybrid::commit(State& state, Variant& variant, const CallKind& call,
                    const Draft& draft) const {
  const bool is_reused = draft.origin && draft.origin->unrecorded;
  const Partitions::Shared partition =
      is_reused ? draft.origin : std::make_shared<const Partition>(draft.partition);
  if (call.device == nullptr) {
    for (const MadeParameter& made : std::span(draft.made).subspan(draft.known)) {
      state.made_parameters.push_back(block_.make_parameter(made.name, made.cell));
      state.made_parameters.back()->impl().set_differentiable(!made.is_state);
      state.made.push_back(made);
    }
    for (const BakedParameter& baked : draft.baked) {
      if (std::ranges::count(state.baked, baked.cell, &BakedParameter::cell) == 0)
        state.baked.push_back(baked);
    }
    state.proven_steps = std::max(state.proven_steps, partition->steps_applied);
  }
  variant.partitions.add(call, partition, draft.origin);
}

Partitions::Shared Hybrid::partition_for(State& state, Variant& variant, const CallKind& call,
                                         const Tensors& values, Lock& lock) {
  if (Partitions::Shared found = variant.partitions.find(call)) return found;
  const auto partitioning = partitioners_.lock(call_key(call.specs, false), lock);
  const Samples samples{call.specs, values, call.device != nullptr};
  for (;;) {
    if (Partitions::Shared found = variant.partitions.find(call)) return found;
    Draft draft(state, variant, call);
    lock.unlock();
    explaining_shapes(variant, call, [&] { draft.resume(variant.source, samples); });
    try {
      draft.apply_steps(samples);
    } catch (const Error& error) {
      lock.lock();
      // A step that has never worked would fail every later call too.
      const std::size_t applied = draft.partition.steps_applied;
      if (call.device != nullptr || applied < state.proven_steps || is_out_of_memory()) throw;
      if (draft.is_outdated(state)) continue;
      commit(state, variant, call, draft);
      state.steps.erase(state.steps.begin() + static_cast<std::ptrdiff_t>(applied),
                        state.steps.end());
      rethrow_saying(fmt::format("{} (the block goes on without this backend and any after it)",
                                 error.what()));
    }
    draft.add_executors(variant.source);
    lock.lock();
    if (!draft.is_outdated(state)) commit(state, variant, call, draft);
  }
}

PartitionReport Hybrid::optimize_for(const Tensors& inputs, const HybridizeRequest& request) {
  const Samples samples{specs_of(inputs), inputs};
  const CallKind call{samples.specs};
  const Lock changing(changes_);
  Lock lock(mutex_);
  const std::shared_ptr<State> next = after(request);
  const std::shared_ptr<Variant> variant = find_or_trace(*next, call, lock);
  Draft draft(*next, *variant, call);
  lock.unlock();
  explaining_shapes(*variant, call, [&] { draft.resume(variant->source, samples); });
  draft.apply_steps(samples);
  draft.add_executors(variant->source);
  draft.partition.unrecorded->plan_for(samples.specs);
  lock.lock();
  commit(*next, *variant, call, draft);
  signature_ = samples.specs;
  signature_cache_ = {};
  state_ = next;
  warn_of_idle_hooks();
  return std::move(draft.report);
}

Tensors Hybrid::call(const Tensors& given, KVCache* cache) {
  const CacheUse use = cache != nullptr ? cache->impl().use() : CacheUse();
  Tensors with_past = use.has_past ? cache->impl().past() : Tensors();
  if (use.has_past) with_past.insert(with_past.begin(), given.begin(), given.end());
  const Tensors& inputs = use.has_past ? with_past : given;
  TensorSpecs specs = specs_of(inputs);
  CallKind call{specs, training_mode(), recording_mode(), nullptr, use};
  bool adds_to_cache = false;
  Lock lock(mutex_);
  const std::shared_ptr<State> state = state_;
  std::shared_ptr<Variant> variant;
  Partitions::Shared partition;
  if (state->active) {
    if (has_pending_graph()) {
      lock.unlock();
      flush_pending(flush_cause::hybridized);
      lock.lock();
    }
    variant = find_or_trace(*state, call, lock);
    if (state->steps.empty()) call.device = LazyDevice::under(variant->source.placement(inputs));
    variant->guards.captures->note_call();
    adds_to_cache = variant->adds_to_cache;
    partition = partition_for(*state, *variant, call, inputs, lock);
    require(!call.training || partition->training_refusal.empty(),
            "{}; hybridize() undoes that, for training", partition->training_refusal);
    warn_of_changed_baked_parameters(*state);
  }
  lock.unlock();

  PlanReport report;
  Tensors outputs;
  if (partition) {
    Executor& executor = call.recorded ? *partition->recorded : *partition->unrecorded;
    explaining_shapes(*variant, call,
                      [&] { outputs = executor.run(inputs, specs, call.training, report); });
  } else {
    outputs = block_.forward(given, cache);
  }
  if (cache != nullptr && adds_to_cache) {
    cache->impl().add(outputs.back());
    outputs.pop_back();
  }
  lock.lock();
  report.cached_traces = static_cast<int>(state->variants.size());
  if (partition) latest_plan_ = report;
  signature_ = std::move(specs);
  signature_cache_ = use;
  return outputs;
}

Hybrid::InferenceGraph Hybrid::inference_graph() {
  Lock lock(mutex_);
  if (!signature_) {
    require(block_.imported && state_->steps.empty(),
            "it has no input signature yet; call it, or optimize_for, on a sample first");
    return {bind_imported(*block_.imported), {}};
  }
  const TensorSpecs specs = *signature_;
  const CacheUse cache = signature_cache_;
  lock.unlock();
  return inference_graph(specs, cache);
}

Hybrid::InferenceGraph Hybrid::inference_graph(const TensorSpecs& specs, CacheUse cache) {
  Lock lock(mutex_);
  const std::shared_ptr<State> state = state_;
  const CallKind call{.specs = specs, .cache = cache};
  const std::shared_ptr<Variant> variant = find_or_trace(*state, call, lock);
  const BoundGraph bound =
      partition_for(*state, *variant, call, Tensors(specs.size()), lock)->bound;
  warn_of_changed_baked_parameters(*state);
  lock.unlock();
  return {{bound.graph.infer(bound.describe_inputs(specs)), bound.bindings},
          variant->guards,
          cache.has_past};
}

bool Hybrid::is_active() const {
  const Lock lock(mutex_);
  return state_->active;
}

PlanReport Hybrid::latest_plan() const {
  const Lock lock(mutex_);
  if (!latest_plan_) {
    fail("plan: {} has not run as a graph yet; hybridize it, and call it", block_.type_name());
  }
  return *latest_plan_;
}

std::vector<std::shared_ptr<Parameter>> Hybrid::made_parameters() const {
  const Lock lock(mutex_);
  return state_->made_parameters;
}

void Hybrid::warn_of_idle_hooks() const {
  const std::vector<std::string> paths = block_.hooked_descendants();
  if (paths.empty()) return;
  warn(fmt::format(
      "the forward hooks of {} will not run: children of a hybridized {} are traced into its graph",
      join(paths), block_.type_name()));
}

void Hybrid::warn_of_changed_baked_parameters(State& state) {
  std::erase_if(state.baked, [](const BakedParameter& baked) {
    if (baked.cell->version() == baked.version) return false;
    warn(
        fmt::format("parameter '{}' has changed, but a pass of backend '{}' replaced it with "
                    "values made from the old ones; partition again with clear=true to use it",
                    baked.name, baked.backend));
    return true;
  });
}

}  // namespace parton
