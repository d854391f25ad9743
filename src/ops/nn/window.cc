#include "ops/nn/window.h"

#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

void require_tuple(std::string_view key, const Shape& tuple, int rank, Index least) {
  require(tuple.rank() == rank, "'{}' is {}, but must have {} entries, as the kernel has", key,
          tuple, rank);
  for (const Index entry : tuple) require_count(key, entry, least);
}

// Taps x positions: the flat index of the pixel that each reads.
Tensor window_sources(const Sliding& sliding, const Shape& image) {
  const Shape positions = sliding.positions(image);
  const Shape both = joined(sliding.window, positions);
  const auto steps = [&](int axis, Index step) {
    return core::coordinates(both, axis) * static_cast<double>(step);
  };
  Tensor flat;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const auto extent = static_cast<double>(image[axis + 2]);
    const Tensor source = steps(axis, sliding.dilations[axis]) +
                          steps(sliding.rank() + axis, sliding.strides[axis]) -
                          static_cast<double>(sliding.before[axis]);
    const Tensor nearest = core::clamp(source, 0, extent - 1);
    flat = axis == 0 ? nearest : flat * extent + nearest;
  }
  return core::reshape(flat, {sliding.window.num_elements(), positions.num_elements()});
}

Shape as_planes(const Shape& image) { return {image[0], image[1], image.slice(2).num_elements()}; }

}  // namespace

void Sliding::validate(const Shape& image) const {
  require(strides.rank() >= 1 && strides.rank() <= 3,
          "'strides' is {}, but must have one to three entries", strides);
  require_spatial_input(image, strides.rank());
  require(std::ranges::all_of(std::array{window, before, after, dilations},
                              [&](const Shape& tuple) { return tuple.rank() == strides.rank(); }),
          "the window and each tuple must have {} entries, as 'strides' has", strides.rank());
  require_tuple("window", window, rank(), 1);
  require_tuple("strides", strides, rank(), 1);
  require_tuple("before", before, rank(), 0);
  require_tuple("after", after, rank(), 0);
  require_tuple("dilations", dilations, rank(), 1);
}

Shape Sliding::positions(const Shape& image) const {
  Shape counts;
  for (int axis = 0; axis < rank(); ++axis) {
    const Index padded = image[axis + 2] + before[axis] + after[axis];
    require(padded >= reach(axis), "the kernel covers {} elements, but the padded input has {}",
            reach(axis), padded);
    counts.push_back((padded - reach(axis)) / strides[axis] + 1);
  }
  return counts;
}

Sliding Sliding::fitted(const Shape& image, const Shape& output) const {
  Sliding result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    const Index least =
        (output[axis + 2] - 1) * strides[axis] + reach(axis) - before[axis] - image[axis + 2];
    result.after[axis] = std::clamp(after[axis], least, least + strides[axis] - 1);
  }
  return result;
}

void complete_tuple(std::string_view key, Shape& tuple, int rank, Index least) {
  if (tuple.rank() <= 0) tuple = Shape::filled(rank, least);
  require_tuple(key, tuple, rank, least);
}

Sliding complete_window(Shape& kernel, Shape& stride, Shape& dilate, Shape& pad) {
  const int rank = kernel.rank();
  require(rank >= 1 && rank <= 3, "'kernel' is {}, but must have one to three entries", kernel);
  complete_tuple("kernel", kernel, rank, 1);
  complete_tuple("stride", stride, rank, 1);
  complete_tuple("dilate", dilate, rank, 1);
  complete_tuple("pad", pad, rank, 0);
  return {kernel, stride, pad, pad, dilate};
}

Tensor gather_windows(const Tensor& image, const Sliding& sliding) {
  return core::gather(core::reshape(image, as_planes(image.shape())),
                      window_sources(sliding, image.shape()), 2);
}

Tensor scatter_windows(const Tensor& windows, const Sliding& sliding, const Shape& shape) {
  const Tensor blank = core::full(as_planes(shape), 0, windows.dtype());
  return core::reshape(core::scatter(blank, window_sources(sliding, shape), windows, 2, "add"),
                       shape);
}

}  // namespace parton::ops
