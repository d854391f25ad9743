// The partitions of one trace, and which of them serves which shapes.
#pragma once

#include <memory>
#include <vector>

#include "gluon/cache_impl.h"
#include "partition/step.h"
#include "runtime/executor.h"
#include "runtime/lazy_device.h"

namespace parton {

/// A trace with a block's first `steps_applied` steps applied.
struct Partition {
  BoundGraph bound;
  /// Set if the block has no steps, and uses the backend of a lazy device. Exports ignore that.
  const LazyDevice* device = nullptr;
  std::size_t steps_applied = 0;
  std::vector<ShapeVerdicts> verdicts{};
  std::string training_refusal{};  ///< Why it is for prediction alone, if it is.
  /// Null while steps are missing, or since the flags have changed.
  std::shared_ptr<Executor> unrecorded{};
  std::shared_ptr<Executor> recorded{};
};

/// What chooses a partition.
struct CallKind {
  const TensorSpecs& specs;
  bool training = false;
  bool recorded = false;
  const LazyDevice* device = nullptr;
  CacheUse cache{};  ///< If it holds tokens, they and their length are the last specs.
};

/// Callers do the locking.
class Partitions {
 public:
  using Shared = std::shared_ptr<const Partition>;

  /// A partition that is known to serve the call and has its executors, or null.
  Shared find(const CallKind& call);
  /// The partitions that may serve the call, if the backends answer alike for its shapes.
  std::vector<Shared> candidates(const CallKind& call) const;
  /// Notes that `partition` serves the call. It takes the place of `origin`, if that is not null.
  void add(const CallKind& call, const Shared& partition, const Shared& origin);
  /// A copy for other flags or more steps.
  Partitions without_executors() const;

 private:
  static constexpr std::size_t max_partitions = 8;
  static constexpr std::size_t max_shapes = 1024;

  struct Entry {
    Shared partition;
    std::uint64_t last_use = 0;
    TensorSpecs latest{};  ///< The shapes of its latest call, which spares a look-up.
    LruCache<CallKey, bool> shapes{max_shapes};
  };

  std::vector<Entry> entries_;
  std::uint64_t uses_ = 0;
};

}  // namespace parton
