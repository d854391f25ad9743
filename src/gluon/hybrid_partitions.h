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
  /// A block without steps of its own follows the device. That is no part of what it exports.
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
  CacheUse cache{};  ///< Its past, if it has one, ends the specs.
};

/// Callers do the locking.
class Partitions {
 public:
  using Shared = std::shared_ptr<const Partition>;

  /// One that is known to serve the call and can run as it is, or null.
  Shared find(const CallKind& call);
  /// Those that may serve it.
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
    TensorSpecs latest{};  ///< Of the shapes that it serves. A steady loop looks no further.
    LruCache<CallKey, bool> shapes{max_shapes};
  };

  std::vector<Entry> entries_;
  std::uint64_t uses_ = 0;
};

}  // namespace parton
