// Random numbers are a pure function of a key and an element's index. Each random operator draws
// one key, in program order, so neither threads nor scheduling can change a result.
#pragma once

#include <cstdint>

namespace parton {

/// Element `index` of the SplitMix64 sequence that starts at `key`.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t index) {
  std::uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// Uniform in [0, 1).
constexpr double random_fraction(std::uint64_t key, std::uint64_t index) {
  return static_cast<double>(random_bits(key, index) >> 11) * 0x1p-53;
}

std::uint64_t draw_random_key();

/// While it lives, this thread's keys come from `seed`, and the process's sequence stands still.
class PrivateRandomStream {
 public:
  explicit PrivateRandomStream(std::uint64_t seed);
  PrivateRandomStream(const PrivateRandomStream&) = delete;
  PrivateRandomStream& operator=(const PrivateRandomStream&) = delete;
  ~PrivateRandomStream();

 private:
  friend std::uint64_t draw_random_key();

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
  PrivateRandomStream* outer_;
};

}  // namespace parton
