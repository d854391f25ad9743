// How kernels divide their work among threads. None of it changes any rounding.
#pragma once

#include <algorithm>

#include <parton/threads.h>

#include "simd/isa.h"

namespace parton::hpu {

/// The indices from `first` up to, but without, `last`.
struct Range {
  Index first = 0;
  Index last = 0;

  Index size() const { return last - first; }
};

/// One of `parts` ranges that cover 0 to `count`, and whose sizes differ by at most 1.
inline Range part_of(Index count, Index parts, Index part) {
  return {part * count / parts, (part + 1) * count / parts};
}

/// Calls `work(range)` on up to `threads` threads, for ranges of `size` that cover 0 to `count`.
template <class Work>
void parallel_for_ranges(Index count, Index size, int threads, const Work& work) {
  parallel_for(ceil_div(count, size), threads, [&](Index task, int /*worker*/) {
    work(Range{task * size, std::min(count, (task + 1) * size)});
  });
}

/// Work that can be cut along one axis.
struct Division {
  Index units;
  Index least_parts = 1;
  Index tasks_per_part = 1;
  Index overhead = 0;  ///< What each task costs besides its units, in units.

  /// How long the busiest thread takes, in units.
  Index time_for(Index parts, int threads) const {
    return ceil_div(parts * tasks_per_part, threads) * (ceil_div(units, parts) + overhead);
  }

  /// The number of parts with which the threads end soonest. A higher one must gain 2% to be
  /// chosen.
  Index best_parts(int threads) const {
    Index best = least_parts;
    for (Index parts = best + 1; parts <= std::min(units, least_parts + threads - 1); ++parts) {
      if (time_for(parts, threads) * 100 < time_for(best, threads) * 98) best = parts;
    }
    return best;
  }
};

}  // namespace parton::hpu
