// Choosing the range that an activation's 256 codes cover.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "settings.h"

namespace parton::quantize {

/// A range of values, which always includes 0.
struct Range {
  float low = 0;
  float high = 0;

  void include(const Range& other);
  bool is_empty() const { return low == high; }
};

/// The attributes of `_quantize`.
struct AffineCoding {
  /// The range must not be empty.
  explicit AffineCoding(const Range& range);

  Options attrs() const { return {{"scale", scale}, {"zero_point", zero_point}}; }
  bool operator==(const AffineCoding& other) const = default;

  float scale;
  int zero_point;
};

/// Counts floats by their leading bits. So it needs no range in advance, an outlier costs no
/// resolution, and the order of the values does not matter.
class Histogram {
 public:
  void add(std::span<const float> values);

  bool is_finite() const;
  /// Requires is_finite().
  Range choose_range(const Settings& settings) const;

  /// Values that are not 0, taken to be spread evenly from `low` to `high`.
  struct Bin {
    double low;
    double high;
    double count;
  };

 private:
  static constexpr int fraction_bits = 8;
  using Octave = std::array<std::uint64_t, 1 << fraction_bits>;

  /// The bins that hold any values, in rising order.
  std::vector<Bin> bins() const;

  std::array<std::unique_ptr<Octave>, 512> octaves_;  // By sign and exponent.
  Range extremes_;
  std::uint64_t count_ = 0;
};

}  // namespace parton::quantize
