#include "tensor/devices/buffer_pool.h"

#include <algorithm>

#include "base/counters.h"
#include "base/error.h"

namespace parton {

BufferPool::Buffer BufferPool::take(std::size_t bytes) {
  if (bytes == 0) return {};
  Buffer buffer{nullptr, bytes, generation_};
  if (const auto spare = std::ranges::find(spare_, bytes, &Buffer::bytes); spare != spare_.end()) {
    buffer = *spare;
    spare_bytes_ -= bytes;
    spare_.erase(spare);
  } else {
    shrink_to(peak_used_bytes_);  // Shapes that never recur must not fill the device.
    try {
      buffer.handle = driver_.allocate(bytes);
    } catch (const OutOfMemory&) {
      if (spare_.empty()) throw;
      shrink_to(0);
      buffer.handle = driver_.allocate(bytes);
    }
    counters.device_bytes += bytes;
  }
  peak_used_bytes_ = std::max(peak_used_bytes_, used_bytes_ += bytes);
  return buffer;
}

void BufferPool::give_back(const Buffer& buffer) noexcept {
  if (buffer.bytes == 0) return;
  used_bytes_ -= buffer.bytes;
  if (buffer.generation != generation_) return release(buffer);
  try {
    spare_.push_front(buffer);
    spare_bytes_ += buffer.bytes;
  } catch (const std::bad_alloc&) {
    release(buffer);
  }
}

void BufferPool::empty() noexcept {
  shrink_to(0);
  ++generation_;
  peak_used_bytes_ = 0;
}

void BufferPool::release(const Buffer& buffer) noexcept {
  driver_.release(buffer.handle);
  counters.device_bytes -= buffer.bytes;
}

void BufferPool::shrink_to(std::size_t bytes) noexcept {
  for (; spare_bytes_ > bytes; spare_.pop_back()) {
    spare_bytes_ -= spare_.back().bytes;
    release(spare_.back());
  }
}

}  // namespace parton
