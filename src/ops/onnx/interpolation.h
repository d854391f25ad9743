// Reading between pixels, as resizing and every kind of sampling do.
#pragma once

#include "ops/onnx/definition.h"

namespace parton::onnx {

/// The pixels that make up the values at some positions. Each tensor has an axis of taps, and then
/// the axes of the positions.
struct Taps {
  Tensor pixels;   ///< Of int64. Some may lie outside the image.
  Tensor weights;  ///< Undefined for a single tap that is taken as it is.
};

/// For positions that are whole numbers already.
Taps single_taps(const Tensor& position);
/// A `stretch` above 1 widens the filter. Its weights then no longer add up to 1.
Taps linear_taps(const Tensor& position, double stretch = 1);
/// Keys's filter, whose slope at a distance of one pixel is `slope`.
Taps cubic_taps(const Tensor& position, double slope, double stretch = 1);

/// Brings positions from afar to where they are finite, but still have no tap on the axis.
Tensor near_axis(const Tensor& position, Index extent);
/// Whether each of the `pixels` lies on an axis of `extent`.
Tensor is_on_axis(const Tensor& pixels, Index extent);

/// `x`, with the axes of the positions in the place of `axis`. A tap outside reads the nearest
/// pixel.
Tensor interpolate(const Tensor& x, const Taps& taps, int axis);

/// A row of channels for each pixel of each of the `images`, and then a row of zeros.
Tensor pixel_rows(const Tensor& images);
/// Every combination of the taps along the spatial axes, as taps on those rows. One outside the
/// image reads the zeros. `image` numbers each position's image, and all these broadcast.
Taps taps_on_rows(const Shape& images, const Tensor& image, const std::vector<Taps>& by_axis);

/// Batch x channels x positions, from taps for batch x positions. Outside, the images are zero.
Tensor sample(const Tensor& images, const std::vector<Taps>& by_axis);

/// The type in which to interpolate elements of `dtype`.
DType interpolation_type(DType dtype);

}  // namespace parton::onnx
