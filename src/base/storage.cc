#include "base/storage.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

#include <parton/memory.h>

#include "base/counters.h"
#include "base/error.h"
#include "base/huge_pages.h"
#include "base/lru_cache.h"
#include "base/process_mutex.h"

namespace parton {
namespace {

std::atomic<std::uint64_t> versions;
std::atomic<std::int64_t> allocations;
std::atomic<std::size_t> live_bytes;
std::atomic<std::size_t> peak_bytes;
std::atomic<RemoteMemory*> first_remote_memory;
thread_local Storage::PassingReads* passing_reads = nullptr;

// The system takes a large block back when it is freed, and a training step would spend much of its
// time on the page faults of getting it again. So blocks of sizes that recur are kept, up to a
// limit, and those that have waited longest go first.
class SpareBlocks {
 public:
  static constexpr std::size_t least_bytes = std::size_t{64} << 10;

  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (bool* const recurs = freed_sizes_.find(bytes)) *recurs = true;
    const auto latest = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (latest == blocks_.end()) return nullptr;
    void* const memory = latest->memory;
    bytes_ -= bytes;
    blocks_.erase(latest);
    return memory;
  }

  // Returns whether it took the block over.
  bool keep(void* memory, std::size_t bytes) try {
    const std::lock_guard lock(mutex_);
    const bool* const recurs = freed_sizes_.find(bytes);
    if (recurs == nullptr) freed_sizes_.insert(bytes, false);
    if (recurs == nullptr || !*recurs || bytes > most_bytes) return false;
    blocks_.push_front({memory, bytes});
    bytes_ += bytes;
    // In proportion to the tensors that are alive, so that it shrinks when the work is over.
    shrink_to(std::clamp<std::size_t>(2 * live_bytes, always_allowed, most_bytes));
    return true;
  } catch (const std::bad_alloc&) {
    return false;  // A destructor calls this.
  }

  void release_all() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
  }

 private:
  static constexpr std::size_t always_allowed = std::size_t{32} << 20;
  static constexpr std::size_t most_bytes = std::size_t{512} << 20;
  static constexpr std::size_t most_blocks = 512;

  struct Block {
    void* memory;
    std::size_t bytes;
  };

  void shrink_to(std::size_t limit) {
    for (; bytes_ > limit || blocks_.size() > most_blocks; blocks_.pop_back()) {
      std::free(blocks_.back().memory);
      bytes_ -= blocks_.back().bytes;
    }
  }

  ProcessMutex mutex_;
  std::deque<Block> blocks_;  // The latest comes first.
  std::size_t bytes_ = 0;
  LruCache<std::size_t, bool> freed_sizes_{256};  // Whether each was asked for again.
};

SpareBlocks& spare_blocks() {
  static SpareBlocks& blocks = *new SpareBlocks;  // Outlives static tensors.
  return blocks;
}

void* allocate(std::size_t bytes) {
  if (void* const spare =
          bytes >= SpareBlocks::least_bytes ? spare_blocks().take(bytes) : nullptr) {
    return spare;
  }
  // Huge pages spare large tensors most of their page faults and TLB misses.
  const bool huge = bytes >= huge_page_bytes;
  void* memory = nullptr;
  const auto succeeds = [&] {
    return posix_memalign(&memory, huge ? huge_page_bytes : memory_alignment,
                          std::max<std::size_t>(bytes, 1)) == 0;
  };
  if (!succeeds()) {
    spare_blocks().release_all();
    if (!succeeds()) {
      throw OutOfMemory(fmt::format("out of memory: cannot allocate {} bytes", bytes));
    }
  }
  if (huge) madvise(memory, bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
  return memory;
}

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
  if (bytes < SpareBlocks::least_bytes || !spare_blocks().keep(memory, bytes)) std::free(memory);
}

}  // namespace

RemoteMemory* RemoteMemory::first() { return first_remote_memory; }

void RemoteMemory::enlist() noexcept {
  next_ = first_remote_memory;
  while (!first_remote_memory.compare_exchange_weak(next_, this)) {
  }
}

Storage::Storage(std::size_t bytes)
    : data_(counted(allocate(bytes), bytes)), size_(bytes), version_(++versions) {}

Storage::Storage(std::size_t bytes, Streamed /*use*/) : size_(bytes), version_(++versions) {
  void* const shared = map_in_huge_pages(bytes);
  shares_huge_pages_ = shared != nullptr;
  data_ = counted(shares_huge_pages_ ? shared : allocate(bytes), bytes);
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

// Threads that read at once each fetch, and the first to finish gives its memory to all.
std::byte* Storage::fetch() const {
  PassingReads* const passing = misaligned_ ? passing_reads : nullptr;
  if (passing != nullptr && passing->copies_.contains(version_)) {
    return passing->copies_[version_]->data();
  }
  auto fresh = std::make_unique<Storage>(size_);
  if (misaligned_) {
    std::copy_n(misaligned_->data(), size_, fresh->data());
    misaligned_->evict();
  } else {
    home_->download(*this, fresh->data());
  }
  if (passing != nullptr) return (passing->copies_[version_] = std::move(fresh))->data();
  std::byte* present = nullptr;
  if (!data_.compare_exchange_strong(present, fresh->data())) return present;
  return fresh->data_.exchange(nullptr);
}

Storage::PassingReads::PassingReads() : outer_(std::exchange(passing_reads, this)) {}

Storage::PassingReads::~PassingReads() { passing_reads = outer_; }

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
