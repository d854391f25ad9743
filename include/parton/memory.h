// Accounting and planning of tensor memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <parton/visibility.h>

namespace parton {

/// Arenas, scratch memory and tensors start at a multiple of this, except for tensors that are
/// mapped from a file or come from from_dlpack().
inline constexpr std::size_t memory_alignment = 64;

/// The memory of tensors, arenas, scratch and prepared weights, for the whole process.
struct MemoryStats {
  std::int64_t allocations = 0;  ///< Since the process started.
  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;
  /// Counted separately: all that is held in devices' own memory, with the buffers kept for reuse.
  std::size_t device_bytes = 0;
};
/// A snapshot, from any thread. The peak is never reset.
PARTON_API MemoryStats memory_stats();

/// A buffer that is needed from step `first` to step `last`, both included.
struct BufferLifetime {
  std::size_t bytes = 0;
  int first = 0;
  int last = 0;
};

/// The arena takes `bytes`, and must itself start at a multiple of memory_alignment.
struct ArenaLayout {
  std::vector<std::size_t> offsets;  ///< One for each buffer, aligned.
  std::size_t bytes = 0;
};

/// Places buffers in one arena, such that two overlap only if their lifetimes do not. Throws for a
/// lifetime that ends before it starts, and for sizes that cannot be addressed.
PARTON_API ArenaLayout plan_arena(std::span<const BufferLifetime> buffers);

}  // namespace parton
