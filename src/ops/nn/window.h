// The geometry of a window that slides over one to three axes.
#pragma once

#include <array>

#include "ops/common.h"

namespace parton::ops {

/// In the core operators' terms. Each tuple has an entry for every spatial axis.
struct Sliding {
  Shape window;
  Shape strides;
  Shape before;
  Shape after;
  Shape dilations;

  int rank() const { return window.rank(); }
  Index reach(int axis) const { return (window[axis] - 1) * dilations[axis] + 1; }

  /// For a core operator: throws unless the tuples fit each other and `image`.
  void validate(const Shape& image) const;
  /// In how many places the window fits along each spatial axis of `image`.
  Shape positions(const Shape& image) const;
  /// With `after` changed as little as it takes to have a position for each pixel of `output`. It
  /// is negative where the image alone has more.
  Sliding fitted(const Shape& image, const Shape& output) const;
};

struct WindowAxis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilate = 1;
  Index pad = 0;  ///< Before the input.

  /// Where tap `tap` of the window at `position` reads; it may be in the padding.
  Index source(Index position, Index tap) const { return position * stride + tap * dilate - pad; }
  bool holds(Index source) const { return source >= 0 && source < input; }
};

/// For kernels: depth, height and width. A window over fewer axes leaves the first ones at size 1.
struct Window : std::array<WindowAxis, 3> {
  /// Takes the spatial extents of channels-first `input` and `output`.
  Window(const Shape& input, const Shape& output, const Sliding& s) : array() {
    for (int back = -1; back >= -s.rank(); --back) {
      (*this)[3 + back] = {input[back],     output[back],      s.window[back],
                           s.strides[back], s.dilations[back], s.before[back]};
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

/// Gives one of MXNet's attributes its default if it was left empty, and checks that it has `rank`
/// entries of at least `least`.
void complete_tuple(std::string_view key, Shape& tuple, int rank, Index least);

/// Does so for all of a window's attributes.
Sliding complete_window(Shape& kernel, Shape& stride, Shape& dilate, Shape& pad);

inline void require_spatial_input(const Shape& x, int spatial_rank) {
  require(x.rank() == spatial_rank + 2, "the input must have {} axes: batch, channels and {} more",
          spatial_rank + 2, spatial_rank);
}

/// The windows of `image` as batch x channels x taps x positions, written with core operators. A
/// tap in the padding reads the nearest pixel.
Tensor gather_windows(const Tensor& image, const Sliding& sliding);

/// The transpose of gather_windows(), for an image of `shape`.
Tensor scatter_windows(const Tensor& windows, const Sliding& sliding, const Shape& shape);

}  // namespace parton::ops
