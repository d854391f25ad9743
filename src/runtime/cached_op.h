// The executor of graphs.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include <parton/report.h>

#include "base/lru_cache.h"
#include "runtime/workspace.h"

namespace parton {

class Stages;

struct ExecutorFlags {
  bool partition_if_dynamic = true;
  bool static_alloc = false;
  bool static_shape = false;
  int inline_limit = 2;
  int forward_bulk_size = 15;
  int backward_bulk_size = 15;
  bool on_device = false;  ///< Every operator on a default kernel counts as a fallback.
  /// The backends whose subgraphs must not run on the default kernels.
  std::vector<std::string> strict_backends{};

  /// Throws for a combination that makes no sense.
  void check() const;
  /// For a call that runs the bodies of `graph`'s subgraphs operator by operator.
  void require_none_strict(const Symbol& graph, const char* reason) const;
};

/// Everything about a call that a plan depends on, as a key for caches.
std::vector<std::int64_t> call_key(const TensorSpecs& specs, bool training);

/// Runs one graph on any shapes, from any number of threads, with one copy of its weights.
class CachedOp {
 public:
  CachedOp(BoundGraph bound, const ExecutorFlags& flags);
  ~CachedOp();

  /// `specs` are those of `arguments`.
  Tensors run(const Tensors& arguments, const TensorSpecs& specs, bool training, PlanReport& report,
              std::span<const std::uint64_t> random_keys = {});
  /// Plans for a call without making it, so that whatever is wrong shows now.
  PlanReport plan_for(const TensorSpecs& specs, bool training);
  /// Lets go of arenas and prepared weights, but keeps the plans.
  void release_memory();

 private:
  static constexpr std::size_t max_plans = 32;
  static constexpr std::size_t max_idle_workspaces = 64;

  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::shared_ptr<const PlanWeights> weights;
    PlanReport report;
  };

  // These need the lock.
  Entry& entry_for(const TensorSpecs& specs, bool training);
  std::shared_ptr<const PlanWeights> weights_for(Entry& entry, const Tensors& arguments);

  const BoundGraph bound_;
  const ExecutorFlags flags_;
  std::unique_ptr<const Stages> stages_;  // They do the work, if the graph has dynamic operators.
  std::mutex mutex_;
  LruCache<std::vector<std::int64_t>, Entry> plans_{max_plans};
  std::uint64_t cells_version_ = 0;
  std::vector<std::uint64_t> argument_versions_;  // Of those that hold weights.
  std::vector<std::unique_ptr<Workspace>> idle_workspaces_;
};

}  // namespace parton
