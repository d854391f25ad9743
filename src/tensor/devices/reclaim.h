// Getting devices' memory back from the caches that hold it.
#pragma once

#include <functional>

namespace parton {

/// Registers an executor, so that its prepared weights can be released when a device is full. The
/// destructor also empties the devices' caches of buffers, some of which were that executor's.
class Reclaimable {
 public:
  /// `borrows_weights` is for an executor that may outlive the parameters that it has prepared.
  Reclaimable(std::function<void()> release, bool borrows_weights);
  Reclaimable(const Reclaimable&) = delete;
  Reclaimable& operator=(const Reclaimable&) = delete;
  ~Reclaimable();

 private:
  friend void release_prepared_weights();
  friend void release_after_parameter() noexcept;

  const std::function<void()> release_;
  const bool borrows_weights_;
};

/// Releases the prepared weights of every registered executor. The caller must hold no device's
/// lock.
void release_prepared_weights();
/// Called when a parameter is destroyed: frees the caches that would keep its memory on a device.
void release_after_parameter() noexcept;

}  // namespace parton
