#include "processor.h"

#include <algorithm>

#include <parton/threads.h>

#include "simd/cpu_features.h"

namespace parton::hpu {

Processor Processor::with(const Isa& isa) {
  static const Index cache_bytes = cache_sizes().second_level;
  const CpuFeatures& cpu = cpu_features();
  // A core multiplies and adds two vectors in a cycle, but Zen 4 takes 512 bits in two halves.
  const Index lanes = cpu.is_zen4 ? std::min<Index>(isa.lanes, 8) : isa.lanes;
  return {.cache_bytes = cache_bytes,
          .multiply_adds_per_cycle = 2 * static_cast<double>(lanes),
          .bytes_per_cycle = cpu.is_zen5_or_later ? 8.0 : 4.0};
}

double Processor::product_cycles(double rows, double weights) const {
  constexpr double least_rows = 5;  // Fewer rows cannot hide the additions' latency.
  const double arithmetic = std::max(rows, least_rows) * weights / multiply_adds_per_cycle;
  const double memory = weights * sizeof(float) / bytes_per_cycle;
  return std::max(arithmetic, memory) + 0.3 * std::min(arithmetic, memory);
}

// Each weight is read, and then written to a cache line that had to be fetched.
double Processor::packing_cycles(double weights) const {
  return weights * (0.25 + 2 * sizeof(float) / bytes_per_cycle);
}

}  // namespace parton::hpu
