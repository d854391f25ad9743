// Reading an image between its pixels.
#pragma once

#include <array>
#include <cmath>

#include "ops/common.h"

namespace parton::ops {

/// The pixels on either side of a position along one axis. By default there are none.
template <class T>
struct Neighbors {
  std::array<Index, 2> index{-1, -1};
  T fraction = 0;

  /// The image is surrounded by zeros.
  static Neighbors among_zeros(T position, Index extent) {
    if (!(position >= -1 && position < static_cast<T>(extent))) return {};
    const T low = std::floor(position);
    const Index first = std::min(static_cast<Index>(low), extent - 1);
    return {{first, first + 1 < extent ? first + 1 : -1}, position - low};
  }

  /// The last pixel reaches to the image's edge, and outside of that is zero.
  static Neighbors within(T position, Index extent) {
    if (!(position >= 0 && position < static_cast<T>(extent))) return {};
    Neighbors result = among_zeros(position, extent);
    if (result.index[1] < 0) result = {{extent - 1, extent - 1}, 0};
    return result;
  }
};

/// One position, for reading any number of planes.
template <class T>
class Sample {
 public:
  Sample() = default;
  Sample(const Neighbors<T>& y, const Neighbors<T>& x, Index width)
      : down_(y.fraction), right_(x.fraction) {
    for (int k = 0; k < 4; ++k) {
      const Index row = y.index[k / 2], column = x.index[k % 2];
      offsets_[k] = row < 0 || column < 0 ? -1 : row * width + column;
    }
  }

  T read(const T* plane) const {
    return mix(mix(at(plane, 0), at(plane, 1), right_), mix(at(plane, 2), at(plane, 3), right_),
               down_);
  }

  /// The derivatives of read() by the position.
  T vertical_slope(const T* plane) const {
    return mix(at(plane, 2) - at(plane, 0), at(plane, 3) - at(plane, 1), right_);
  }
  T horizontal_slope(const T* plane) const {
    return mix(at(plane, 1) - at(plane, 0), at(plane, 3) - at(plane, 2), down_);
  }

  /// The transpose of read().
  void spread(T value, T* plane) const {
    for (int k = 0; k < 4; ++k) {
      if (offsets_[k] < 0) continue;
      plane[offsets_[k]] += value * (k / 2 ? down_ : 1 - down_) * (k % 2 ? right_ : 1 - right_);
    }
  }

 private:
  static T mix(T a, T b, T fraction) { return a * (1 - fraction) + b * fraction; }
  T at(const T* plane, int k) const { return offsets_[k] < 0 ? 0 : plane[offsets_[k]]; }

  std::array<Index, 4> offsets_{};
  T down_ = 0;
  T right_ = 0;
};

/// The same for a lowering. `images` is batch x channels x height x width, `y` and `x` are batch x
/// positions, and the result is batch x channels x positions. Positions follow
/// Neighbors::among_zeros(), or else Neighbors::within().
Tensor sample_bilinear(const Tensor& images, const Tensor& y, const Tensor& x, bool among_zeros);

}  // namespace parton::ops
