// The caching allocator for tensors in host memory.
#pragma once

#include <cstddef>

namespace parton {

/// Uninitialized memory, aligned to `memory_alignment`. Throws OutOfMemory.
void* allocate_host_memory(std::size_t bytes);

/// Frees the memory, or caches it for a later allocation of the same size. The cache is bounded in
/// proportion to `live_bytes`, the total of all tensors, so that it shrinks when the work is over.
void free_host_memory(void* memory, std::size_t bytes, std::size_t live_bytes) noexcept;

}  // namespace parton
