// Getting devices' memory back from the caches that hold it.
#pragma once

#include <functional>

namespace parton {

/// While it lives, an executor's prepared weights can be taken from it. When it ends, so do the
/// devices' spare buffers, of which some were that executor's.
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

/// Of every executor that uses a device. No device may be locked.
void release_prepared_weights();
/// For a parameter that ends: frees whatever would keep its memory on a device.
void release_after_parameter() noexcept;

}  // namespace parton
