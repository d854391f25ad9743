#include "runtime/cached_op.h"

#include <algorithm>

#include <parton/threads.h>

#include "base/error.h"
#include "runtime/devices.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

PlanReport describe(const Plan& plan, const ExecutorFlags& flags) {
  PlanReport report{.arena_bytes = flags.static_alloc ? plan.arena_bytes : 0};
  for (const Plan::Wave& wave : plan.waves) {
    report.forward_segments += static_cast<int>(wave.size());
    if (wave.size() > 1) report.concurrent_segments += static_cast<int>(wave.size());
  }
  return report;
}

// An observer may run a kernel twice, or fail after it.
std::vector<Plan::Donation> possible_donations(const Plan& plan, const Tensors& arguments) {
  std::vector<Plan::Donation> donations;
  if (current_observer != nullptr) return donations;
  for (const Plan::Donation donation : plan.donations) {
    const Tensor& argument = arguments[plan.buffers[donation.argument].argument];
    if (is_sole_holder(argument.impl().storage)) donations.push_back(donation);
  }
  return donations;
}

}  // namespace

CallKey call_key(const TensorSpecs& specs, bool training) {
  CallKey key;
  key.reserve(2 + specs.size() * 8);
  key.push_back(num_threads());
  key.push_back(training ? 1 : 0);
  for (const TensorSpec& spec : specs) {
    key.push_back(static_cast<int>(spec.dtype));
    key.push_back(spec.shape.rank());
    for (const std::int64_t extent : spec.shape) key.push_back(extent);
  }
  return key;
}

void apply_updates(const Effects& effects, const BoundGraph& bound, const Tensors& arguments,
                   std::span<const Tensor> observed) {
  for (std::size_t i = 0; i < effects.updates.size(); ++i) {
    const Binding& binding = bound.bindings[effects.updates[i].input];
    const std::shared_ptr<Cell>& cell =
        binding.is_argument() ? arguments[binding.argument].impl().cell : binding.cell;
    if (!cell) continue;
    // A state that a device computed is blended on that device, by the next pending graph.
    const Device::Impl* const home = home_device_of(observed[i]);
    std::optional<CpuScope> here;
    if (home == nullptr) here.emplace();
    cell->blend(placed(observed[i], home), effects.updates[i].momentum);
  }
}

CachedOp::CachedOp(BoundGraph bound, ExecutorFlags flags)
    : bound_(std::move(bound)), flags_(std::move(flags)) {
  // What a graph without parameters folds stays valid, however often they change.
  flags_.weights_change &= std::ranges::any_of(
      bound_.bindings, [](const Binding& binding) { return binding.cell || binding.holds_weight; });
  // A call that has overwritten an argument must not fail for want of room here.
  if (flags_.static_alloc) idle_workspaces_.reserve(max_idle_workspaces);
}

std::shared_ptr<CachedOp::Entry> CachedOp::entry_for(const TensorSpecs& specs, bool training,
                                                     Lock& lock) {
  if (latest_ && latest_->specs == specs && latest_->training == training &&
      latest_->plan.num_threads == num_threads()) {
    return latest_;
  }
  const CallKey key = call_key(specs, training);
  return latest_ = plans_.find_or_make(key, lock, [&] {
    Plan plan;
    timed_as(Preparation::planning, [&] {
      plan = make_plan({bound_, specs, training, static_cast<int>(key.front()), flags_});
    });
    ++counters.plans;
    if (plan.uses_a_device()) {
      std::call_once(met_a_device_, [&] {
        reclaimable_.emplace([this] { release_memory(); },
                             std::ranges::any_of(bound_.bindings, &Binding::holds_weight));
      });
    }
    const PlanReport report = describe(plan, flags_);
    return std::shared_ptr<Entry>(new Entry{specs, training, std::move(plan), report});
  });
}

std::shared_ptr<const PlanWeights> CachedOp::pack(const Plan& plan, const Tensors& arguments,
                                                  const PlanWeights* previous) const {
  std::shared_ptr<const PlanWeights> weights;
  timed_as(Preparation::packing, [&] {
    weights = std::make_shared<const PlanWeights>(plan, bound_.bindings, arguments, previous);
  });
  return weights;
}

std::shared_ptr<const PlanWeights> CachedOp::weights_for(Entry& entry, const Tensors& arguments,
                                                         Lock& lock) {
  Versions versions;
  for (const Binding& binding : bound_.bindings) {
    if (binding.cell) versions.cells += binding.cell->version();
    if (binding.holds_weight) {
      versions.arguments.push_back(storage_of(arguments[binding.argument])->version());
    }
  }
  // A call that began before the latest store keeps its weights out of the cache.
  const bool is_behind =
      CellSnapshot::is_behind() && std::ranges::any_of(bound_.bindings, [](const Binding& binding) {
        return binding.cell && CellSnapshot::replaced_value(*binding.cell).defined();
      });
  const auto is_ready = [&] { return !is_behind && entry.weights && versions == versions_; };
  if (is_ready()) return entry.weights;

  const std::shared_ptr<const PlanWeights> previous = entry.weights;
  if (!is_behind && versions != versions_) {
    forget_weights();
    versions_ = versions;
  }
  const auto packing = packers_.lock(&entry, lock);
  if (is_ready()) return entry.weights;
  lock.unlock();
  std::shared_ptr<const PlanWeights> weights = pack(entry.plan, arguments, previous.get());
  lock.lock();
  if (!is_behind && versions == versions_) entry.weights = weights;
  return weights;
}

void CachedOp::forget_weights() {
  plans_.for_each([](const std::shared_ptr<Entry>& entry) { entry->weights = nullptr; });
}

void CachedOp::release_memory() {
  const Lock lock(mutex_);
  forget_weights();
  idle_workspaces_.clear();
}

PlanReport CachedOp::plan_for(const TensorSpecs& specs, bool training) {
  Lock lock(mutex_);
  return entry_for(specs, training, lock)->report;
}

Tensors CachedOp::run(const Tensors& arguments, const TensorSpecs& specs, bool training,
                      PlanReport& report, Arguments ownership) {
  Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = entry_for(specs, training, lock);
  const Plan& plan = entry->plan;
  require(plan.strict_violation.empty(), "{}", plan.strict_violation);
  std::vector<Plan::Donation> donations;
  if (ownership == Arguments::donated) donations = possible_donations(plan, arguments);
  const bool keeps_weights =
      !flags_.weights_change && std::ranges::none_of(donations, [&](Plan::Donation donation) {
        return plan.buffers[donation.argument].kind == Plan::Buffer::Kind::weight;
      });
  std::shared_ptr<const PlanWeights> weights;
  if (keeps_weights) {
    weights = weights_for(*entry, arguments, lock);
  } else {
    forget_weights();
  }
  report = entry->report;
  report.cached_plans = static_cast<int>(plans_.size());
  std::unique_ptr<Workspace> workspace;
  if (!idle_workspaces_.empty()) {
    workspace = std::move(idle_workspaces_.back());
    idle_workspaces_.pop_back();
  }
  lock.unlock();

  if (!weights) weights = pack(plan, arguments, nullptr);
  if (!workspace) workspace = std::make_unique<Workspace>();
  report.prebound = flags_.static_shape && workspace->is_bound_to(weights);
  if (!report.prebound) workspace->bind(plan, weights);
  Tensors outputs = workspace->run(plan, *weights, arguments, donations);
  if (!plan.effects.updates.empty()) {
    const std::size_t results = bound_.graph.outputs().size();
    apply_updates(plan.effects, bound_, arguments, std::span(outputs).subspan(results));
    outputs.resize(results);
  }
  ++counters.graphs_launched;
  for (const auto& [counter, count] : plan.fallbacks) *counter += count;

  if (flags_.static_alloc) {
    lock.lock();
    if (idle_workspaces_.size() < max_idle_workspaces) {
      idle_workspaces_.push_back(std::move(workspace));
    }
    lock.unlock();
  }
  return outputs;
}

}  // namespace parton
