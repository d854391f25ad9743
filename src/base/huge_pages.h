// Blocks that are smaller than a huge page, but share those with their neighbours.
#pragma once

#include <cstddef>

namespace parton {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Null for a size that has nothing to gain, or that cannot be had.
void* map_in_huge_pages(std::size_t bytes) noexcept;
void unmap_from_huge_pages(void* block, std::size_t bytes) noexcept;

}  // namespace parton
