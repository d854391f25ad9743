// Watching the Tensor objects that a traced forward reads besides its arguments, such as a block's
// members. Their values become constants of the graph, so the trace is valid only until one of them
// is assigned to.
#pragma once

#include <atomic>
#include <memory>

#include <parton/tensor.h>

#include "base/scoped_value.h"

namespace parton {

/// Whether a trace is still valid for the tensors that it captured.
class Freshness {
 public:
  bool is_stale() const { return stale_; }
  /// Called for each use of the trace. If the forward assigned to a captured tensor, its trace is
  /// valid for one call only.
  void note_call() {
    if (serves_one_call_) stale_ = true;
  }

 private:
  friend class Captures;

  std::atomic<bool> stale_{false};
  bool is_tracing_ = true;
  bool serves_one_call_ = false;
  bool lost_track_ = false;  // Watching a tensor failed for lack of memory.
};

/// While it lives, the Tensor objects that this thread uses are watched.
class Captures {
 public:
  Captures();
  Captures(const Captures&) = delete;
  Captures& operator=(const Captures&) = delete;
  /// Restores the captured tensors to which the forward assigned traced values.
  ~Captures();

  /// Call it after the forward has returned, and its arguments and results are destroyed. Throws if
  /// the forward stored a value that depends on its inputs, since a graph would not update that
  /// state.
  std::shared_ptr<Freshness> finish();

  /// Makes the traces that have captured this value stale.
  static void outdate(const Tensor& value);

  /// Suspends the watching, for the library's own tensors, such as the value inside a cell.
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
