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

/// Memory that the host cannot address. It keeps copies of storages by their versions, and lives as
/// long as the process.
class RemoteMemory {
 public:
  /// Waits for the elements that it computed for `storage`, and copies them to the host.
  virtual void download(const Storage& storage, std::byte* destination) = 0;
  /// Lets go of its copy, if it has one.
  virtual void forget(std::uint64_t version) noexcept = 0;

  /// The first of all that there are, in no order.
  static RemoteMemory* first();
  RemoteMemory* next() const { return next_; }

 protected:
  RemoteMemory() = default;
  ~RemoteMemory() = default;
  /// Joins that list, once it is whole.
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
  /// The same for what lives long and is read from end to end: it shares huge pages with others.
  struct Streamed {};
  Storage(std::size_t bytes, Streamed);
  /// Someone else's memory, which nobody may write, and which is neither counted nor aligned
  /// beyond its elements. `release` is called in the end.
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

  /// In the host's memory. It may have to wait for a device, and throws if that has failed.
  std::byte* data() const {
    std::byte* const present = data_.load(std::memory_order_acquire);
    return present != nullptr || (home_ == nullptr && !misaligned_) ? present : fetch();
  }
  std::size_t size() const { return size_; }
  /// Unique to each allocation and each renew(). Tensors never change, so whatever is derived from
  /// one, such as packed weights, is cached by its storage's version.
  std::uint64_t version() const { return version_; }

  /// The device that computed it, or null for the host.
  RemoteMemory* home() const { return home_; }
  /// Whether data() need not ask a device.
  bool is_on_host() const { return home_ == nullptr || data_ != nullptr; }
  /// For a memory that takes a copy, and must be told when that is outdated.
  void note_remote_copy() const { has_remote_copy_ = true; }
  /// For elements that were made from nothing: a text that only equal ones have. Otherwise empty.
  const std::string& formula() const { return formula_; }
  /// For whoever made them, before anyone else can see them.
  void set_formula(std::string formula) { formula_ = std::move(formula); }

  /// For whoever made it over a read-only mapping of a file.
  void set_mapped() { is_mapped_ = true; }
  /// While it lives, this thread's copies of misaligned storages are its own, and end with it.
  class PassingReads {
   public:
    PassingReads();
    PassingReads(const PassingReads&) = delete;
    PassingReads& operator=(const PassingReads&) = delete;
    ~PassingReads();

   private:
    friend class Storage;
    PassingReads* outer_;
    std::map<std::uint64_t, std::unique_ptr<Storage>> copies_;  // By version.
  };
  /// Gives the pages of a mapped one back to the system, which brings them again if they are read.
  void evict() const noexcept;

  /// Whether its only holder may overwrite it, which is not so for someone else's memory.
  bool is_writable() const { return !release_ && !misaligned_ && !is_read_only_; }
  void make_read_only() { is_read_only_ = true; }
  /// For its only holder, who is about to overwrite what data() has given.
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
