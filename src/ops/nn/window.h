// The geometry of a window that slides over one to three axes.
#pragma once

#include <array>

#include "ops/common.h"

namespace parton::ops {

struct WindowAxis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilate = 1;
  Index pad = 0;

  /// Where tap `tap` of the window at `position` reads; it may be in the padding.
  Index source(Index position, Index tap) const { return position * stride + tap * dilate - pad; }
  bool holds(Index source) const { return source >= 0 && source < input; }
};

/// Depth, height and width. A window over fewer axes leaves the first ones at size 1.
struct Window : std::array<WindowAxis, 3> {
  /// Takes the spatial extents of channels-first `input` and `output`, and the attributes.
  Window(const Shape& input, const Shape& output, const Shape& kernel, const Shape& stride,
         const Shape& dilate, const Shape& pad)
      : array() {
    for (int back = -1; back >= -kernel.rank(); --back) {
      (*this)[3 + back] = {input[back],  output[back], kernel[back],
                           stride[back], dilate[back], pad[back]};
    }
  }

  Index input_size() const { return product(&WindowAxis::input); }
  Index output_size() const { return product(&WindowAxis::output); }
  Index taps() const { return product(&WindowAxis::kernel); }

 private:
  Index product(Index WindowAxis::*member) const {
    return (*this)[0].*member * (*this)[1].*member * (*this)[2].*member;
  }
};

/// Gives an attribute that was left empty its default, and checks that it has `rank` entries of
/// at least `least`.
inline void complete_tuple(std::string_view key, Shape& tuple, int rank, Index least) {
  if (tuple.rank() <= 0) tuple = Shape::filled(rank, least);
  require(tuple.rank() == rank, "'{}' is {}, but must have {} entries, as the kernel has", key,
          tuple, rank);
  for (const Index entry : tuple) require_count(key, entry, least);
}

/// Checks a filter's attributes, and fills in those that were left empty.
inline void complete_window(Shape& kernel, Shape& stride, Shape& dilate, Shape& pad) {
  const int rank = kernel.rank();
  require(rank >= 1 && rank <= 3, "'kernel' is {}, but must have one to three entries", kernel);
  complete_tuple("kernel", kernel, rank, 1);
  complete_tuple("stride", stride, rank, 1);
  complete_tuple("dilate", dilate, rank, 1);
  complete_tuple("pad", pad, rank, 0);
}

/// In how many places a filter fits along each spatial axis of `image`.
inline Shape window_positions(const Shape& image, const Shape& kernel, const Shape& stride,
                              const Shape& dilate, const Shape& pad) {
  Shape positions;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const Index reach = (kernel[axis] - 1) * dilate[axis] + 1;
    const Index padded = image[axis + 2] + 2 * pad[axis];
    require(padded >= reach, "the kernel covers {} elements, but the padded input has {}", reach,
            padded);
    positions.push_back((padded - reach) / stride[axis] + 1);
  }
  return positions;
}

inline void require_spatial_input(const Shape& x, int spatial_rank) {
  require(x.rank() == spatial_rank + 2, "the input must have {} axes: batch, channels and {} more",
          spatial_rank + 2, spatial_rank);
}

}  // namespace parton::ops
