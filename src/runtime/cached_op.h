// Running a static graph.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <parton/report.h>

#include "base/counters.h"
#include "base/once_cache.h"
#include "runtime/workspace.h"
#include "tensor/devices/reclaim.h"

namespace parton {

/// Everything about a call that a plan depends on.
using CallKey = std::vector<std::int64_t>;
CallKey call_key(const TensorSpecs& specs, bool training);

/// Blends the new states that a pure graph returned into the parameters that hold them.
void apply_updates(const Effects& effects, const BoundGraph& bound, const Tensors& arguments,
                   std::span<const Tensor> observed);

enum class Arguments {
  kept,
  /// The caller has no copies of the tensors, and needs them again only if the call throws. Those
  /// whose storage no other tensor holds may be overwritten.
  donated
};

/// Runs one graph on any shapes, from any number of threads, with one copy of its weights.
class CachedOp {
 public:
  CachedOp(BoundGraph bound, ExecutorFlags flags);

  /// `specs` are those of `arguments`. States change only if all succeeds.
  Tensors run(const Tensors& arguments, const TensorSpecs& specs, bool training, PlanReport& report,
              Arguments ownership = Arguments::kept);
  /// Plans for a call without making it, so that whatever is wrong shows now.
  PlanReport plan_for(const TensorSpecs& specs, bool training);
  /// Frees the arenas and the prepared weights, but keeps the plans.
  void release_memory();

 private:
  static constexpr std::size_t max_plans = 32;
  static constexpr std::size_t max_idle_workspaces = 64;

  using Lock = std::unique_lock<std::mutex>;

  struct Entry {
    const TensorSpecs specs;
    const bool training;
    const Plan plan;
    const PlanReport report;
    std::shared_ptr<const PlanWeights> weights{};  ///< Guarded by `mutex_`.
  };

  struct Versions {
    std::uint64_t cells = 0;  ///< The sum of the cells' versions, which only rise.
    /// Storage versions of the arguments that are weights.
    std::vector<std::uint64_t> arguments{};
    bool operator==(const Versions& other) const = default;
  };

  // The caller of these holds `lock`. They release it while they plan or pack.
  std::shared_ptr<Entry> entry_for(const TensorSpecs& specs, bool training, Lock& lock);
  std::shared_ptr<const PlanWeights> weights_for(Entry& entry, const Tensors& arguments,
                                                 Lock& lock);

  std::shared_ptr<const PlanWeights> pack(const Plan& plan, const Tensors& arguments,
                                          const PlanWeights* previous) const;
  void forget_weights();

  const BoundGraph bound_;
  ExecutorFlags flags_;
  std::mutex mutex_;
  OnceCache<CallKey, std::shared_ptr<Entry>> plans_{max_plans, counters.plan_evictions};
  std::shared_ptr<Entry> latest_;  // The last entry used, so that a steady loop builds no key.
  KeyedMutex<const Entry*> packers_;
  Versions versions_;  // The versions that the entries' weights were prepared from.
  std::vector<std::unique_ptr<Workspace>> idle_workspaces_;
  std::once_flag met_a_device_;
  // Set by the first plan that uses a device. It is declared last, so that it unregisters before
  // the other members are destroyed.
  std::optional<Reclaimable> reclaimable_;
};

}  // namespace parton
