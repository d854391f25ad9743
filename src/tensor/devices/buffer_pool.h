#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include <parton/device_driver.h>

namespace parton {

/// The caching allocator of a device. The device's queue runs in order, so a buffer that is given
/// back can serve the next launch at once, and a steady loop allocates nothing. Callers do the
/// locking.
class BufferPool {
 public:
  struct Buffer {
    void* handle = nullptr;
    std::size_t bytes = 0;
    std::uint64_t generation = 0;
  };

  explicit BufferPool(DeviceDriver& driver) : driver_(driver) {}

  /// Throws OutOfMemory if the device is full even after the cached buffers are released.
  Buffer take(std::size_t bytes);
  void give_back(const Buffer& buffer) noexcept;
  /// Releases the cached buffers now, and those in use when they are given back.
  void empty() noexcept;

 private:
  void release(const Buffer& buffer) noexcept;
  void shrink_to(std::size_t bytes) noexcept;

  DeviceDriver& driver_;
  std::deque<Buffer> spare_;  // The latest comes first.
  std::size_t spare_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t peak_used_bytes_ = 0;
  std::uint64_t generation_ = 0;
};

}  // namespace parton
