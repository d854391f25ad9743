#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace parton {

struct BFloat16 {
  std::uint16_t bits;

  /// Rounds to nearest even.
  static BFloat16 from(float value) {
    if (std::isnan(value)) return {0x7FC0};
    const auto wide = std::bit_cast<std::uint32_t>(value);
    return {static_cast<std::uint16_t>((wide + 0x7FFF + ((wide >> 16) & 1)) >> 16)};
  }

  float widen() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

}  // namespace parton
