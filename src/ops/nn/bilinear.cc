#include "ops/nn/bilinear.h"

#include <parton/ops.h>

#include "ops/core/core.h"

namespace parton::ops {
namespace {

// Two zeros before each axis serve the positions outside, and one after it the last pixel.
constexpr Index zeros_before = 2;
constexpr Index zeros_after = 1;

struct LoweredNeighbors {
  LoweredNeighbors(Tensor position, Index pixels, bool among_zeros) {
    const auto extent = static_cast<double>(pixels);
    const auto number = [&](double value) { return core::scalar(value, position.dtype()); };
    const Tensor inside =
        core::apply("and", {core::apply("less_equal", among_zeros ? -1 : 0, position),
                            core::apply("less", position, extent)});
    if (!among_zeros) {
      position =
          core::select(core::apply("less", position, extent - 1), position, number(extent - 1));
    }
    position = core::select(inside, position, number(-zeros_before));
    const Tensor low = floor(position);
    first = core::cast(low, DType::int64) + zeros_before;
    fraction = expand_dims(position - low, -1);
  }

  Tensor mix(const Tensor& a, const Tensor& b) const { return a * (1 - fraction) + b * fraction; }

  Tensor first;  // In the padded image.
  Tensor fraction;
};

}  // namespace

Tensor sample_bilinear(const Tensor& images, const Tensor& y, const Tensor& x, bool among_zeros) {
  const Shape shape = images.shape();
  const Tensor padded =
      core::pad(core::transpose(images, {0, 2, 3, 1}), core::scalar(0, images.dtype()),
                {0, zeros_before, zeros_before, 0}, {0, zeros_after, zeros_after, 0}, {0, 0, 0, 0});
  const Tensor pixels =
      core::reshape(padded, {padded.shape().slice(0, 3).num_elements(), shape[1]});
  const auto height = static_cast<double>(padded.shape()[1]);
  const auto width = static_cast<double>(padded.shape()[2]);
  const LoweredNeighbors rows(y, shape[2], among_zeros);
  const LoweredNeighbors columns(x, shape[3], among_zeros);
  const Tensor corner =
      (core::coordinates(y.shape(), 0) * height + rows.first) * width + columns.first;
  const auto along_row = [&](const Tensor& left) {
    return columns.mix(core::gather(pixels, left, 0), core::gather(pixels, left + 1, 0));
  };
  return core::transpose(rows.mix(along_row(corner), along_row(corner + width)), {0, 2, 1});
}

}  // namespace parton::ops
