#include "tensor/devices/reclaim.h"

#include <mutex>
#include <vector>

#include "tensor/devices/device_memory.h"

namespace parton {
namespace {

struct Reclaimables {
  std::recursive_mutex mutex;  // Recursive, since releasing weights may destroy a parameter.
  std::vector<const Reclaimable*> all;

  static Reclaimables& get() {
    static Reclaimables& reclaimables = *new Reclaimables;  // Outlives static blocks.
    return reclaimables;
  }
};

void release_all_spare_buffers() {
  DeviceMemory::for_each([](DeviceMemory& device) { device.release_spare_buffers(); });
}

}  // namespace

Reclaimable::Reclaimable(std::function<void()> release, bool borrows_weights)
    : release_(std::move(release)), borrows_weights_(borrows_weights) {
  const std::lock_guard lock(Reclaimables::get().mutex);
  Reclaimables::get().all.push_back(this);
}

Reclaimable::~Reclaimable() {
  const std::lock_guard lock(Reclaimables::get().mutex);
  std::erase(Reclaimables::get().all, this);
  release_all_spare_buffers();
}

void release_prepared_weights() {
  const std::lock_guard lock(Reclaimables::get().mutex);
  for (const Reclaimable* const executor : Reclaimables::get().all) executor->release_();
}

void release_after_parameter() noexcept {
  if (RemoteMemory::first() == nullptr) return;
  const std::lock_guard lock(Reclaimables::get().mutex);
  for (const Reclaimable* const executor : Reclaimables::get().all) {
    if (executor->borrows_weights_) executor->release_();
  }
  release_all_spare_buffers();
}

}  // namespace parton
