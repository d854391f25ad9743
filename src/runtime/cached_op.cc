#include "runtime/cached_op.h"

#include <algorithm>

#include <parton/threads.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "runtime/stages.h"
#include "tensor/dispatch/observer.h"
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

}  // namespace

void ExecutorFlags::check() const {
  require(static_alloc || !static_shape,
          "static_shape binds addresses ahead, so it needs static_alloc too");
  const auto check_count = [](const char* name, int value) {
    require(value >= 0, "{} is {}, but must be 0 or more", name, value);
  };
  check_count("inline_limit", inline_limit);
  check_count("forward_bulk_size", forward_bulk_size);
  check_count("backward_bulk_size", backward_bulk_size);
}

void ExecutorFlags::require_none_strict(const Symbol& graph, const char* reason) const {
  if (strict_backends.empty()) return;
  for (const Node& node : graph.nodes()) {
    const std::string violation = strict_violation(node, strict_backends, reason);
    require(violation.empty(), "{}", violation);
  }
}

std::vector<std::int64_t> call_key(const TensorSpecs& specs, bool training) {
  std::vector<std::int64_t> key;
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

CachedOp::CachedOp(BoundGraph bound, const ExecutorFlags& flags)
    : bound_(std::move(bound)), flags_(flags) {
  if (has_dynamic_nodes(bound_.graph)) stages_ = std::make_unique<Stages>(bound_, flags_);
}

CachedOp::~CachedOp() = default;

CachedOp::Entry& CachedOp::entry_for(const TensorSpecs& specs, bool training) {
  const std::vector<std::int64_t> key = call_key(specs, training);
  if (Entry* const entry = plans_.find(key)) return *entry;
  const auto threads = static_cast<int>(key.front());

  std::shared_ptr<const Plan> plan;
  prepare(Preparation::planning, [&] {
    plan = std::make_shared<const Plan>(
        make_plan({bound_, specs, training, threads, flags_.forward_bulk_size, flags_.on_device,
                   flags_.strict_backends}));
  });
  ++counters.plans;
  if (plans_.insert(key, {plan, nullptr, describe(*plan, flags_)})) ++counters.plan_evictions;
  return *plans_.find(key);
}

std::shared_ptr<const PlanWeights> CachedOp::weights_for(Entry& entry, const Tensors& arguments) {
  std::uint64_t cells_version = 0;  // Each term only rises, so the sum changes whenever one does.
  std::vector<std::uint64_t> argument_versions;
  for (const Binding& binding : bound_.bindings) {
    if (binding.cell) cells_version += binding.cell->version();
    if (binding.holds_weight) {
      argument_versions.push_back(storage_of(arguments[binding.argument])->version());
    }
  }
  const std::shared_ptr<const PlanWeights> previous = entry.weights;
  const auto pack = [&] {
    std::shared_ptr<const PlanWeights> weights;
    prepare(Preparation::packing, [&] {
      weights = std::make_shared<const PlanWeights>(*entry.plan, bound_.bindings, arguments,
                                                    previous.get());
    });
    return weights;
  };
  // A call that began before the latest store keeps its weights out of the cache.
  if (CellSnapshot::is_behind() && std::ranges::any_of(bound_.bindings, [](const Binding& binding) {
        return binding.cell && CellSnapshot::replaced_value(*binding.cell).defined();
      })) {
    return pack();
  }
  if (cells_version != cells_version_ || argument_versions != argument_versions_) {
    plans_.for_each([](Entry& stale) { stale.weights = nullptr; });
    cells_version_ = cells_version;
    argument_versions_ = std::move(argument_versions);
  }
  if (!entry.weights) entry.weights = pack();
  return entry.weights;
}

void CachedOp::release_memory() {
  const std::lock_guard lock(mutex_);
  plans_.for_each([](Entry& entry) { entry.weights = nullptr; });
  idle_workspaces_.clear();
}

PlanReport CachedOp::plan_for(const TensorSpecs& specs, bool training) {
  if (stages_) return {};
  const std::lock_guard lock(mutex_);
  return entry_for(specs, training).report;
}

Tensors CachedOp::run(const Tensors& arguments, const TensorSpecs& specs, bool training,
                      PlanReport& report, std::span<const std::uint64_t> random_keys) {
  if (stages_) return stages_->run(arguments, training, report);
  std::unique_lock lock(mutex_);
  Entry& cached = entry_for(specs, training);
  require(cached.plan->strict_violation.empty(), "{}", cached.plan->strict_violation);
  const Entry entry{cached.plan, weights_for(cached, arguments), cached.report};
  report = entry.report;
  report.cached_plans = static_cast<int>(plans_.size());
  std::unique_ptr<Workspace> workspace;
  if (!idle_workspaces_.empty()) {
    workspace = std::move(idle_workspaces_.back());
    idle_workspaces_.pop_back();
  }
  lock.unlock();

  if (!workspace) workspace = std::make_unique<Workspace>();
  report.prebound = flags_.static_shape && workspace->is_bound_to(entry.weights);
  if (!report.prebound) workspace->bind(entry.plan, entry.weights);
  Tensors outputs = workspace->run(*entry.plan, *entry.weights, arguments, random_keys);
  ++counters.graphs_launched;
  for (const auto& [counter, count] : entry.plan->fallbacks) *counter += count;

  if (flags_.static_alloc) {
    lock.lock();
    if (idle_workspaces_.size() < max_idle_workspaces) {
      idle_workspaces_.push_back(std::move(workspace));
    }
  }
  return outputs;
}

}  // namespace parton
