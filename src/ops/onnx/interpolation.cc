#include "ops/onnx/interpolation.h"

#include <cmath>

#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::onnx {
namespace {

// The pixels within `radius` stretched units of each position, and their distances in those units.
std::pair<Tensor, Tensor> pixels_around(const Tensor& position, double radius, double stretch) {
  const double reach = std::ceil(radius * stretch);
  const Shape taps = ops::joined({2 * static_cast<Index>(reach)}, position.shape());
  const Tensor steps = core::coordinates(taps, 0) - (reach - 1);
  const Tensor low = floor(position);
  // Unlike abs(), the side gives a position that is on a pixel its gradient.
  const Tensor side = core::cast(sign(steps * 2 - 1), position.dtype()) / stretch;
  return {core::cast(low, DType::int64) + steps,
          (core::cast(steps, position.dtype()) - (position - low)) * side};
}

// Each tap of `a` with each of `b`, by the core operator `combine`.
Tensor tap_pairs(std::string_view combine, const Tensor& a, const Tensor& b) {
  const Tensor pairs =
      core::apply(combine, {core::reshape(a, ops::with_axis_inserted(a.shape(), 1, 1)), b});
  const Shape shape = pairs.shape();
  return core::reshape(pairs, ops::joined({shape[0] * shape[1]}, shape.slice(2)));
}

}  // namespace

Taps single_taps(const Tensor& position) {
  return {core::reshape(core::cast(position, DType::int64), ops::joined({1}, position.shape())),
          {}};
}

Taps linear_taps(const Tensor& position, double stretch) {
  const auto [pixels, distance] = pixels_around(position, 1, stretch);
  return {pixels, stretch == 1 ? 1 - distance : relu(1 - distance)};
}

Taps cubic_taps(const Tensor& position, double slope, double stretch) {
  const auto [pixels, distance] = pixels_around(position, 2, stretch);
  const Tensor inner = (distance * (slope + 2) - (slope + 3)) * square(distance) + 1;
  const Tensor outer = (distance - 1) * square(relu(2 - distance)) * slope;
  return {pixels, core::select(core::apply("less_equal", distance, 1), inner, outer)};
}

Tensor near_axis(const Tensor& position, Index extent) {
  return core::clamp(position, -3, static_cast<double>(extent) + 2);
}

Tensor is_on_axis(const Tensor& pixels, Index extent) {
  return core::apply("and", {core::apply("less_equal", 0, pixels),
                             core::apply("less", pixels, static_cast<double>(extent))});
}

Tensor interpolate(const Tensor& x, const Taps& taps, int axis) {
  const Index count = taps.pixels.shape()[0];
  const Shape positions = taps.pixels.shape().slice(1);
  const auto weighted = [&](Index first, Index some, const Shape& shape) {
    Tensor values =
        core::gather(x, core::reshape(core::narrow(taps.pixels, 0, first, some), shape), axis);
    if (!taps.weights.defined()) return values;
    const Tensor weights = core::cast(core::narrow(taps.weights, 0, first, some), x.dtype());
    return values * core::reshape(
                        weights, ops::joined(shape, Shape::filled(x.shape().rank() - axis - 1, 1)));
  };
  // A few taps stay elementwise, which a backend can fuse.
  constexpr Index most_unrolled_taps = 4;
  if (count > most_unrolled_taps) {
    return core::reshape(core::reduce("sum", weighted(0, count, taps.pixels.shape()), {axis}),
                         ops::with_axis_replaced(x.shape(), axis, positions));
  }
  Tensor total = weighted(0, 1, positions);
  for (Index tap = 1; tap < count; ++tap) total += weighted(tap, 1, positions);
  return total;
}

Tensor pixel_rows(const Tensor& images) {
  const Shape shape = images.shape();
  const Index pixels = shape.slice(2).num_elements();
  const Tensor by_pixel =
      core::transpose(core::reshape(images, {shape[0], shape[1], pixels}), {0, 2, 1});
  return core::pad(core::reshape(by_pixel, {Shape{shape[0], pixels}.num_elements(), shape[1]}),
                   core::scalar(0, images.dtype()), {0, 0}, {1, 0}, {0, 0});
}

Taps taps_on_rows(const Shape& images, const Tensor& image, const std::vector<Taps>& by_axis) {
  const Shape rows = ops::with_axis_replaced(images, 1, {});
  const Shape strides = row_major_strides(rows);
  // From the last row on, since core.gather clamps.
  const Tensor zeros = core::scalar(static_cast<double>(rows.num_elements()), DType::int64);
  Taps all = single_taps(image * static_cast<double>(strides[0]));
  for (int axis = 1; axis < rows.rank(); ++axis) {
    const auto& [pixels, weights] = by_axis[axis - 1];
    const Tensor offsets = core::select(is_on_axis(pixels, rows[axis]),
                                        pixels * static_cast<double>(strides[axis]), zeros);
    all = {tap_pairs("add", all.pixels, offsets),
           all.weights.defined() ? tap_pairs("multiply", all.weights, weights) : weights};
  }
  return all;
}

Tensor sample(const Tensor& images, const std::vector<Taps>& by_axis) {
  const Tensor image = core::coordinates({images.shape()[0], 1}, 0);
  const Taps taps = taps_on_rows(images.shape(), image, by_axis);
  return core::transpose(interpolate(pixel_rows(images), taps, 0), {0, 2, 1});
}

DType interpolation_type(DType dtype) {
  return is_floating(dtype) ? dtype : size_of(dtype) == 1 ? DType::float32 : DType::float64;
}

}  // namespace parton::onnx
