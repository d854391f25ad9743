// ONNX's GridSample, and AffineGrid, which makes grids for it.
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/extents.h"
#include "ops/onnx/interpolation.h"
#include "ops/quantized/coding.h"

namespace parton::onnx {
namespace {

// For the coordinates of one axis, which run from -1 to 1 over its `extent`.
Taps grid_taps(const Call& call, const Tensor& coordinates, Index extent) {
  const bool aligns_corners = call.flag("align_corners");
  const std::string mode = call.text("mode"), padding = call.text("padding_mode");
  const auto span = static_cast<double>(aligns_corners ? extent - 1 : extent);
  const double edge = aligns_corners ? 0 : 1;
  Tensor position = ((coordinates + 1) * span - edge) / 2;
  if (padding != "reflection") position = near_axis(position, extent);
  Taps taps = mode == "nearest"         ? single_taps(ops::nearest_even(position))
              : mode.ends_with("cubic") ? cubic_taps(position, -0.75)
                                        : linear_taps(position);
  if (padding == "reflection") {
    const Tensor phase = mod(taps.pixels, 2 * span);
    taps.pixels = minimum(phase, (2 * span - edge) - phase);
  }
  if (padding == "border")
    taps.pixels = core::clamp(taps.pixels, 0, static_cast<double>(extent - 1));
  return taps;
}

Tensors sample_on_grid(const Call& call) {
  const Tensor& x = call.x();
  const Shape images = x.shape();
  const Shape grid = call.input("grid").shape();
  const int rank = images.rank() - 2;
  require(rank >= 1 && grid.rank() == images.rank() && grid[0] == images[0] && grid[-1] == rank,
          "a grid of {} does not fit images of {}", grid, images);
  ops::require_real(call.input("grid").spec());
  const Shape extents = grid.slice(1, rank + 1);
  std::vector<Taps> taps;
  for (int axis = 0; axis < rank; ++axis) {
    const Tensor coordinates = core::narrow(call.input("grid"), rank + 1, rank - 1 - axis, 1);
    taps.push_back(grid_taps(call, core::reshape(coordinates, {grid[0], extents.num_elements()}),
                             images[axis + 2]));
  }
  const bool mixes = taps[0].weights.defined();
  const Tensor y = sample(mixes ? core::cast(x, interpolation_type(x.dtype())) : x, taps);
  return {core::reshape(core::cast(y, x.dtype()), ops::joined(images.slice(0, 2), extents))};
}

Tensors make_affine_grid(const Call& call) {
  const Tensor& theta = call.x();
  const int rank = std::ssize(call.integers("size")) == 5 ? 3 : 2;
  const Shape size = counts_of(call, "size", rank + 2, 0);
  ops::require_real(theta.spec());
  require_shape(call, "theta", {size[0], rank, rank + 1});
  const Shape grid = ops::joined(ops::with_axis_replaced(size, 1, {}), {rank});
  const auto column = [&](int index) {
    return core::reshape(core::narrow(theta, 2, index, 1),
                         ops::joined(ops::joined({size[0]}, Shape::filled(rank, 1)), {rank}));
  };
  Tensor total = column(rank);
  for (int axis = 1; axis <= rank; ++axis) {
    const auto last = static_cast<double>(grid[axis] - 1);
    const double span = std::max(call.flag("align_corners") ? last : last + 1, 1.0);
    const Tensor pixels = core::cast(core::coordinates(grid, axis), theta.dtype());
    total += (pixels * 2 - last) / span * column(rank - axis);
  }
  return {total};
}

const ops::Family sampling_definitions([] {
  define({
      {"GridSample", "X grid",
       "mode=linear|nearest|cubic|bilinear|bicubic padding_mode=zeros|border|reflection "
       "align_corners",
       sample_on_grid},
      {"AffineGrid", "theta $size", "align_corners", make_affine_grid},
  });
});

}  // namespace
}  // namespace parton::onnx
