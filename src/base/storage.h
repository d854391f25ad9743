#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace parton {

class Storage;

/// A device's memory, which the host cannot address. It keeps copies of storages, keyed by
/// Storage::version(), and lives as long as the process.
class RemoteMemory {
 public:
  /// Waits until the device has computed `storage`, and copies its elements to the host.
  virtual void download(const Storage& storage, std::byte* destination) = 0;
  /// Frees the device's copy of the storage with that version, if there is one.
  virtual void forget(std::uint64_t version) noexcept = 0;

  /// The head of a linked list of all remote memories, in no order.
  static RemoteMemory* first();
  RemoteMemory* next() const { return next_; }

 protected:
  RemoteMemory() = default;
  ~RemoteMemory() = default;
  /// Adds this memory to the list. Call it at the end of the constructor, since other threads can
  /// then see it.
  void enlist() noexcept;

 private:
  RemoteMemory* next_ = nullptr;
};

/// The elements of a tensor. They never change, so the host and any devices can each have a copy.
class Storage {
 public:
  /// One aligned, uninitialized allocation, counted in memory_stats(). Throws OutOfMemory if it
  /// cannot be had.
  explicit Storage(std::size_t bytes);
  /// The same, packed into huge pages with other storages. This suits data that lives long and is
  /// read from end to end, such as packed weights.
  struct Streamed {};
  Storage(std::size_t bytes, Streamed);
  /// Wraps read-only memory that someone else owns. It is not counted, and is aligned only for its
  /// elements. The destructor calls `release`.
  Storage(std::byte* foreign, std::size_t bytes, std::function<void()> release);
  /// For a mapped file's bytes that are not aligned for their elements. They stay where they are
  /// until data() is called, which copies them.
  struct Misaligned {};
  Storage(std::shared_ptr<const Storage> mapped, Misaligned);
  /// For elements that `home` computes. The host has no memory for them until data() is called.
  Storage(std::size_t bytes, RemoteMemory& home);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  /// The elements in host memory. The call may wait for a device, and throws if that device has
  /// failed.
  std::byte* data() const {
    std::byte* const present = data_.load(std::memory_order_acquire);
    return present != nullptr || (home_ == nullptr && !misaligned_) ? present : fetch();
  }
  std::size_t size() const { return size_; }
  /// Unique to each allocation and each renew(). Tensors never change, so whatever is derived from
  /// one, such as packed weights, is cached by its storage's version.
  std::uint64_t version() const { return version_; }

  /// The device that computed the elements, or null for the host.
  RemoteMemory* home() const { return home_; }
  /// Whether data() need not ask a device.
  bool is_on_host() const { return home_ == nullptr || data_ != nullptr; }
  /// A device calls this when it makes a copy, so that renew() and the destructor free that copy.
  void note_remote_copy() const { has_remote_copy_ = true; }
  /// For the result of an operator without inputs, such as `_zeros`: a key of that operator and its
  /// attributes. Storages with equal keys have equal elements. Otherwise empty.
  const std::string& formula() const { return formula_; }
  /// Call it before the storage is shared.
  void set_formula(std::string formula) { formula_ = std::move(formula); }

  /// Says that the memory is a read-only mapping of a file, which evict() may drop.
  void set_mapped() { is_mapped_ = true; }
  /// While it lives, the aligned copies that data() makes on this thread are temporary, and are
  /// freed with it. Packing a weight then leaves no second copy behind.
  class TemporaryCopies {
   public:
    TemporaryCopies();
    TemporaryCopies(const TemporaryCopies&) = delete;
    TemporaryCopies& operator=(const TemporaryCopies&) = delete;
    ~TemporaryCopies();

   private:
    friend class Storage;
    TemporaryCopies* outer_;
    std::map<std::uint64_t, std::unique_ptr<Storage>> copies_;  // By version.
  };
  /// Drops the pages of a mapped storage from memory. The system reads them from the file again if
  /// they are used.
  void evict() const noexcept;

  /// Whether the sole owner of the storage may overwrite the elements.
  bool is_writable() const { return !release_ && !misaligned_ && !is_read_only_; }
  void make_read_only() { is_read_only_ = true; }
  /// Gives the storage a new version, and frees its copies on devices. The sole owner calls it
  /// after data(), and before overwriting the elements.
  void renew() noexcept;

 private:
  std::byte* fetch() const;
  void forget_remote_copies() const noexcept;

  mutable std::atomic<std::byte*> data_{nullptr};
  std::size_t size_;
  std::uint64_t version_;
  RemoteMemory* home_ = nullptr;
  std::shared_ptr<const Storage> misaligned_;
  mutable std::atomic<bool> has_remote_copy_{false};
  std::atomic<bool> is_read_only_{false};
  bool is_mapped_ = false;
  bool shares_huge_pages_ = false;
  std::function<void()> release_;
  std::string formula_;
};

}  // namespace parton
