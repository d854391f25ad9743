// What the cost models know of this processor. Nothing here is timed, so each run chooses alike.
#pragma once

#include "simd/isa.h"

namespace parton::hpu {

struct Processor {
  static Processor with(const Isa& isa);

  /// Cycles for a matrix product whose weights stream from memory during its arithmetic. The two
  /// never overlap fully.
  double product_cycles(double rows, double weights) const;
  /// Cycles to pack this many weights, for a launch that must do so.
  double packing_cycles(double weights) const;

  Index cache_bytes;  ///< The size of one core's second-level cache.
  double multiply_adds_per_cycle;
  double bytes_per_cycle;  ///< From memory, for one core.
};

}  // namespace parton::hpu
