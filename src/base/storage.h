#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace parton {

/// One aligned, uninitialized allocation, counted in memory_stats().
class Storage {
 public:
  /// Throws OutOfMemory if the memory cannot be had.
  explicit Storage(std::size_t bytes);
  /// Someone else's memory, which nobody may write, and which is neither counted nor aligned
  /// beyond its elements. `release` is called in the end.
  Storage(std::byte* foreign, std::size_t bytes, std::function<void()> release);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  /// Never reused in this process. Tensors do not change, so it identifies their content.
  std::uint64_t version() const { return version_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
  std::uint64_t version_ = 0;
  std::function<void()> release_;
};

}  // namespace parton
