#include "base/storage.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <sys/mman.h>

#include <parton/memory.h>

#include "base/error.h"

namespace parton {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

std::atomic<std::uint64_t> versions;
std::atomic<std::int64_t> allocations;
std::atomic<std::size_t> live_bytes;
std::atomic<std::size_t> peak_bytes;

}  // namespace

Storage::Storage(std::size_t bytes) : size_(bytes) {
  // Huge pages spare large tensors most of their page faults and TLB misses.
  const bool huge = bytes >= huge_page_bytes;
  void* memory = nullptr;
  const int status = posix_memalign(&memory, huge ? huge_page_bytes : memory_alignment,
                                    std::max<std::size_t>(bytes, 1));
  require(status == 0, "out of memory: cannot allocate {} bytes", bytes);
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
#endif
  data_ = static_cast<std::byte*>(memory);
  version_ = ++versions;
  ++allocations;
  const std::size_t live = live_bytes += bytes;
  std::size_t peak = peak_bytes;
  while (live > peak && !peak_bytes.compare_exchange_weak(peak, live)) {
  }
}

Storage::Storage(std::byte* foreign, std::size_t bytes, std::function<void()> release)
    : data_(foreign), size_(bytes), version_(++versions), release_(std::move(release)) {}

Storage::~Storage() {
  if (release_) {
    release_();
    return;
  }
  std::free(data_);
  live_bytes -= size_;
}

MemoryStats memory_stats() { return {allocations, live_bytes, peak_bytes}; }

}  // namespace parton
