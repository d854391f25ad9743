// Packing allocations into shared huge pages, for fewer TLB misses.
#pragma once

#include <cstddef>

namespace parton {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Returns null if the size is too small or too large to benefit, or if the mapping fails.
void* map_in_huge_pages(std::size_t bytes) noexcept;
void unmap_from_huge_pages(void* block, std::size_t bytes) noexcept;

}  // namespace parton
