#include "base/host_allocator.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <sys/mman.h>

#include <parton/memory.h>

#include "base/error.h"
#include "base/huge_pages.h"
#include "base/lru_cache.h"
#include "base/process_mutex.h"

namespace parton {
namespace {

// The system takes a large block back when it is freed, and a training step would spend much of its
// time on the page faults of getting it again. So blocks of sizes that recur are kept, up to a
// limit, and those that have waited longest go first.
class HostBlockCache {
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

  // Returns false if the caller must free the block.
  bool keep(void* memory, std::size_t bytes, std::size_t live_bytes) try {
    const std::lock_guard lock(mutex_);
    const bool* const recurs = freed_sizes_.find(bytes);
    if (recurs == nullptr) freed_sizes_.insert(bytes, false);
    if (recurs == nullptr || !*recurs || bytes > most_bytes) return false;
    blocks_.push_front({memory, bytes});
    bytes_ += bytes;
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
  LruCache<std::size_t, bool> freed_sizes_{256};  // Whether each size was requested again.
};

HostBlockCache& host_block_cache() {
  static HostBlockCache& blocks = *new HostBlockCache;  // Outlives static tensors.
  return blocks;
}

}  // namespace

void* allocate_host_memory(std::size_t bytes) {
  if (bytes >= HostBlockCache::least_bytes) {
    if (void* const cached = host_block_cache().take(bytes)) return cached;
  }
  // Huge pages spare large tensors most of their page faults and TLB misses.
  const bool huge = bytes >= huge_page_bytes;
  void* memory = nullptr;
  const auto succeeds = [&] {
    return posix_memalign(&memory, huge ? huge_page_bytes : memory_alignment,
                          std::max<std::size_t>(bytes, 1)) == 0;
  };
  if (!succeeds()) {
    host_block_cache().release_all();
    if (!succeeds()) {
      throw OutOfMemory(fmt::format("out of memory: cannot allocate {} bytes", bytes));
    }
  }
  if (huge) madvise(memory, bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
  return memory;
}

void free_host_memory(void* memory, std::size_t bytes, std::size_t live_bytes) noexcept {
  if (bytes < HostBlockCache::least_bytes || !host_block_cache().keep(memory, bytes, live_bytes))
    std::free(memory);
}

}  // namespace parton
