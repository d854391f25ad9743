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
  /// Unique to each allocation and each renew(). Tensors never change, so whatever is derived from
  /// one, such as packed weights, is cached by its storage's version.
  std::uint64_t version() const { return version_; }
  /// Whether its only holder may overwrite it, which is not so for someone else's memory.
  bool is_writable() const { return !release_; }
  /// For its only holder, who is about to overwrite it.
  void renew() noexcept;

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
  std::uint64_t version_ = 0;
  std::function<void()> release_;
};

}  // namespace parton
