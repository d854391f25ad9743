// The tensor handles that a traced forward reads besides its inputs, such as a block's members.
// Their values become constants of the graph, so the trace holds only while they keep them.
#pragma once

#include <atomic>
#include <memory>

#include <parton/tensor.h>

#include "base/scoped_value.h"

namespace parton {

/// Whether a trace still shows what its forward would do.
class Freshness {
 public:
  bool is_stale() const { return stale_; }
  /// A forward that changed a handle while it was traced has thereby done the work of one call.
  void note_call() {
    if (serves_one_call_) stale_ = true;
  }

 private:
  friend class Captures;

  std::atomic<bool> stale_{false};
  bool is_tracing_ = true;
  bool serves_one_call_ = false;
  bool lost_track_ = false;  // For want of memory.
};

/// While it lives, the handles that this thread uses are watched.
class Captures {
 public:
  Captures();
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;
  /// Gives handles that were rebound to traced values their earlier ones back.
  ~Captures();

  /// Call it when the forward has returned, and its arguments and results are gone. Throws if the
  /// forward keeps state that depends on its inputs, which no graph would carry on.
  std::shared_ptr<Freshness> finish();

  /// Makes the traces that have captured this value stale.
  static void outdate(const Tensor& value);

  /// For the library's own handles, such as a parameter's.
  struct Pause : ScopedValue<Captures*> {
    Pause();
  };

 private:
  friend class Tensor;
  struct Watched;
  struct Registry;

  static void report(const Tensor& handle, Tensor::Use use) noexcept;
  void watch(const Tensor& handle, Tensor::Use use);

  std::shared_ptr<Freshness> freshness_ = std::make_shared<Freshness>();
  ScopedValue<Captures*> installed_;
};

}  // namespace parton
