#include "tensor/tracing/captures.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "base/process_mutex.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

using Contents = std::shared_ptr<const Tensor::Impl>;

thread_local Captures* current_captures = nullptr;

bool is_traced(const Contents& contents) { return contents && contents->trace != 0; }

}  // namespace

struct Captures::Watched {
  struct Watcher {
    std::weak_ptr<Freshness> trace;
    Tensor::Use first_use;
    bool was_read = false;
  };

  Watcher* watcher_for(const std::shared_ptr<Freshness>& trace) {
    const auto found = std::ranges::find_if(
        watchers, [&](const Watcher& watcher) { return watcher.trace.lock() == trace; });
    return found == watchers.end() ? nullptr : &*found;
  }

  void outdate_finished_traces() const {
    for (const Watcher& watcher : watchers) {
      const std::shared_ptr<Freshness> trace = watcher.trace.lock();
      if (trace && !trace->is_tracing_) trace->stale_ = true;
    }
  }

  std::vector<Watcher> watchers;
  const Tensor::Impl* captured = nullptr;  // What it held when a forward last read it.
  std::optional<Contents> before_trace;    // Set once a forward that read it has rebound it.
};

// No Tensor::Impl may be destroyed under the lock, since that can destroy other watched tensors.
struct Captures::Registry {
  static Registry& get() {
    static Registry& registry = *new Registry;  // Outlives static tensors.
    return registry;
  }

  ProcessMutex mutex;
  std::unordered_map<const Tensor*, Watched> handles;
};

std::atomic<int> Tensor::traces_under_way_;

void Tensor::report(Use use) const noexcept { Captures::report(*this, use); }

Captures::Pause::Pause() : ScopedValue(current_captures, nullptr) {}

Captures::Captures() : installed_(current_captures, this) {
  Registry::get();
  ++Tensor::traces_under_way_;
}

Captures::~Captures() {
  --Tensor::traces_under_way_;
  for (;;) {
    std::optional<Contents> outgoing;
    const std::lock_guard lock(Registry::get().mutex);
    auto& handles = Registry::get().handles;
    const auto changed = std::ranges::find_if(handles, [&](auto& entry) {
      return entry.second.before_trace && entry.second.watcher_for(freshness_) != nullptr;
    });
    if (changed == handles.end()) return;
    outgoing = std::exchange(changed->second.before_trace, std::nullopt);
    Contents& contents = const_cast<Tensor*>(changed->first)->impl_;  // It has been rebound.
    if (outgoing && is_traced(contents)) std::swap(contents, *outgoing);
  }
}

void Captures::report(const Tensor& handle, Tensor::Use use) noexcept {
  using Use = Tensor::Use;
  if (handle.watched_ && (use == Use::rebound || use == Use::destroyed)) {
    Registry& registry = Registry::get();
    decltype(registry.handles)::node_type forgotten;
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.handles.find(&handle);
    found->second.outdate_finished_traces();
    const bool is_in_use = std::ranges::any_of(found->second.watchers, [](const auto& watcher) {
      const std::shared_ptr<Freshness> trace = watcher.trace.lock();
      return trace && trace->is_tracing_;
    });
    if (use == Use::destroyed || !is_in_use) {
      forgotten = registry.handles.extract(found);
      handle.watched_ = false;
    }
  }
  if (current_captures == nullptr || use == Use::destroyed) return;
  // Only a new handle can keep a traced value, and only an old one can bring in a constant.
  if (use != Use::rebound && is_traced(handle.impl_) != (use == Use::made)) return;
  try {
    current_captures->watch(handle, use);
  } catch (const std::bad_alloc&) {
    current_captures->freshness_->lost_track_ = true;
  }
}

void Captures::watch(const Tensor& handle, Tensor::Use use) {
  const std::lock_guard lock(Registry::get().mutex);
  Watched& watched = Registry::get().handles[&handle];
  handle.watched_ = true;
  Watched::Watcher* watcher = watched.watcher_for(freshness_);
  if (watcher == nullptr) {
    std::erase_if(watched.watchers, [](const auto& other) { return other.trace.expired(); });
    watcher = &watched.watchers.emplace_back(Watched::Watcher{freshness_, use});
  }
  if (use == Tensor::Use::read) {
    watcher->was_read = true;
    watched.captured = handle.impl_.get();
  }
  if (use == Tensor::Use::rebound && watcher->first_use == Tensor::Use::read &&
      !watched.before_trace) {
    watched.before_trace = handle.impl_;
  }
}

std::shared_ptr<Freshness> Captures::finish() {
  if (freshness_->lost_track_) throw std::bad_alloc();
  const std::lock_guard lock(Registry::get().mutex);
  for (auto& [handle, watched] : Registry::get().handles) {
    Watched::Watcher* const watcher = watched.watcher_for(freshness_);
    if (watcher == nullptr) continue;
    // A member that the forward only overwrites carries nothing from call to call.
    require(!is_traced(handle->impl_) || watcher->first_use == Tensor::Use::rebound,
            "its forward keeps a tensor that it computed, in a member or elsewhere, but a "
            "hybridized forward is traced once, so that state would never advance; pass the state "
            "in and return it, or call hybridize({{.active = false}})");
    if (is_traced(handle->impl_) || !watcher->was_read) {
      watcher->trace.reset();
    } else if (watched.before_trace && watched.before_trace != handle->impl_) {
      freshness_->serves_one_call_ = true;
    }
  }
  freshness_->is_tracing_ = false;
  return freshness_;
}

void Captures::outdate(const Tensor& value) {
  const std::lock_guard lock(Registry::get().mutex);
  for (const auto& [handle, watched] : Registry::get().handles) {
    if (watched.captured == value.impl_.get()) watched.outdate_finished_traces();
  }
}

}  // namespace parton
