#include "base/storage.h"

#include <algorithm>
#include <atomic>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

#include <parton/memory.h>

#include "base/counters.h"
#include "base/host_allocator.h"
#include "base/huge_pages.h"

namespace parton {
namespace {

std::atomic<std::uint64_t> versions;
std::atomic<std::int64_t> allocations;
std::atomic<std::size_t> live_bytes;
std::atomic<std::size_t> peak_bytes;
std::atomic<RemoteMemory*> first_remote_memory;
thread_local Storage::TemporaryCopies* temporary_copies = nullptr;

std::byte* counted(void* memory, std::size_t bytes) {
  ++allocations;
  const std::size_t live = live_bytes += bytes;
  std::size_t peak = peak_bytes;
  while (live > peak && !peak_bytes.compare_exchange_weak(peak, live)) {
  }
  return static_cast<std::byte*>(memory);
}

void free_counted(std::byte* memory, std::size_t bytes) {
  live_bytes -= bytes;
  free_host_memory(memory, bytes, live_bytes);
}

}  // namespace

RemoteMemory* RemoteMemory::first() { return first_remote_memory; }

void RemoteMemory::enlist() noexcept {
  next_ = first_remote_memory;
  while (!first_remote_memory.compare_exchange_weak(next_, this)) {
  }
}

Storage::Storage(std::size_t bytes)
    : data_(counted(allocate_host_memory(bytes), bytes)), size_(bytes), version_(++versions) {}

Storage::Storage(std::size_t bytes, Streamed /*use*/) : size_(bytes), version_(++versions) {
  void* const shared = map_in_huge_pages(bytes);
  shares_huge_pages_ = shared != nullptr;
  data_ = counted(shares_huge_pages_ ? shared : allocate_host_memory(bytes), bytes);
}

Storage::Storage(std::byte* foreign, std::size_t bytes, std::function<void()> release)
    : data_(foreign), size_(bytes), version_(++versions), release_(std::move(release)) {}

Storage::Storage(std::shared_ptr<const Storage> mapped, Misaligned /*use*/)
    : size_(mapped->size()), version_(++versions), misaligned_(std::move(mapped)) {}

Storage::Storage(std::size_t bytes, RemoteMemory& home)
    : size_(bytes), version_(++versions), home_(&home), has_remote_copy_(true) {}

Storage::~Storage() {
  forget_remote_copies();
  if (release_) {
    release_();
  } else if (shares_huge_pages_) {
    live_bytes -= size_;
    unmap_from_huge_pages(data(), size_);
  } else if (std::byte* const memory = data_.load(std::memory_order_relaxed)) {
    free_counted(memory, size_);
  }
}

// Threads that get here at the same time each make a copy. The first to finish publishes its own,
// and the others discard theirs.
std::byte* Storage::fetch() const {
  TemporaryCopies* const temporary = misaligned_ ? temporary_copies : nullptr;
  if (temporary != nullptr && temporary->copies_.contains(version_)) {
    return temporary->copies_[version_]->data();
  }
  auto fresh = std::make_unique<Storage>(size_);
  if (misaligned_) {
    std::copy_n(misaligned_->data(), size_, fresh->data());
    misaligned_->evict();
  } else {
    home_->download(*this, fresh->data());
  }
  if (temporary != nullptr) return (temporary->copies_[version_] = std::move(fresh))->data();
  std::byte* present = nullptr;
  if (!data_.compare_exchange_strong(present, fresh->data())) return present;
  return fresh->data_.exchange(nullptr);
}

Storage::TemporaryCopies::TemporaryCopies() : outer_(std::exchange(temporary_copies, this)) {}

Storage::TemporaryCopies::~TemporaryCopies() { temporary_copies = outer_; }

void Storage::forget_remote_copies() const noexcept {
  if (!has_remote_copy_.load(std::memory_order_relaxed)) return;
  for (RemoteMemory* memory = RemoteMemory::first(); memory != nullptr; memory = memory->next()) {
    memory->forget(version_);
  }
  has_remote_copy_ = false;
}

void Storage::evict() const noexcept {
  if (!is_mapped_) return;
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(data()) % sysconf(_SC_PAGESIZE);
  madvise(data() - into_page, size_ + into_page, MADV_DONTNEED);
}

void Storage::renew() noexcept {
  forget_remote_copies();
  home_ = nullptr;
  formula_.clear();
  version_ = ++versions;
}

MemoryStats memory_stats() { return {allocations, live_bytes, peak_bytes, counters.device_bytes}; }

}  // namespace parton
