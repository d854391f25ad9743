// Random tensors.
#pragma once

#include <cstdint>

#include <parton/tensor.h>

namespace parton::random {

/// Seeds the global random generator. After that, a program draws the same numbers whether it runs
/// eagerly or hybridized, and with any number of threads.
PARTON_API void seed(std::uint64_t value);

/// These give float32.
PARTON_API Tensor normal(const Shape& shape, double mean = 0, double deviation = 1);
/// From `low` up to, but without, `high`.
PARTON_API Tensor uniform(const Shape& shape, double low = 0, double high = 1);

/// The state of the global random generator.
struct State {
  std::uint64_t seed = 0;
  std::uint64_t drawn = 0;
  /// Selects a separate stream for draws in training mode, so that ranks with one seed get the same
  /// initial weights but different dropout masks. seed() and checkpoints leave it alone.
  std::uint64_t training_stream = 0;
};
PARTON_API State state();
PARTON_API void set_state(const State& state);

}  // namespace parton::random
