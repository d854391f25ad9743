#pragma once

#include <functional>
#include <utility>

namespace parton {

/// Removes a hook on request. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  explicit HookHandle(std::function<void()> detach) : detach_(std::move(detach)) {}
  /// Removes the hook. Safe to call twice, and after the hook's owner is destroyed.
  void detach() const { detach_(); }

 private:
  std::function<void()> detach_;
};

}  // namespace parton
