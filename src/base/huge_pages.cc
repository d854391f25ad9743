#include "base/huge_pages.h"

#include <cstdint>
#include <mutex>
#include <span>
#include <sys/mman.h>
#include <unistd.h>

#include "base/process_mutex.h"

namespace parton {
namespace {

constexpr std::size_t least_shared_bytes = huge_page_bytes / 16;
constexpr std::size_t region_bytes = 16 * huge_page_bytes;

// Blocks are cut from the front of a region, and each goes back to the system by itself.
struct Region {
  ProcessMutex mutex;
  std::span<std::byte> rest;
};

std::size_t in_whole_pages(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

std::span<std::byte> map_region() {
  void* const start =
      mmap(nullptr, region_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  madvise(start, region_bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), region_bytes};
}

}  // namespace

void* map_in_huge_pages(std::size_t bytes) noexcept {
  if (bytes < least_shared_bytes || bytes > region_bytes / 4) return nullptr;
  static Region region;
  const std::size_t size = in_whole_pages(bytes);
  const std::lock_guard lock(region.mutex);
  if (region.rest.size() < size) {
    if (!region.rest.empty()) munmap(region.rest.data(), region.rest.size());
    region.rest = map_region();
    if (region.rest.empty()) return nullptr;
  }
  std::byte* const block = region.rest.data();
  region.rest = region.rest.subspan(size);
  return block;
}

void unmap_from_huge_pages(void* block, std::size_t bytes) noexcept {
  munmap(block, in_whole_pages(bytes));
}

}  // namespace parton
