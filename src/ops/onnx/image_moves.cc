// ONNX's operators that only move an image's pixels.
#include <numeric>

#include "ops/core/core.h"
#include "ops/onnx/windows.h"

namespace parton::onnx {
namespace {

// The squares of pixels that trade places with channels.
struct PixelBlocks {
  explicit PixelBlocks(const Call& call)
      : size(call.integer("blocksize")), is_depth_first(call.text("mode") == "DCR") {
    ops::require_spatial_input(call.x().shape(), 2);
    ops::require_count("blocksize", size, 1);
  }

  Index size;
  bool is_depth_first;  // Whether the channels change fastest in the depth.
};

Tensors move_depth_to_space(const Call& call) {
  const auto [size, is_depth_first] = PixelBlocks(call);
  const Shape x = call.x().shape();
  require(x[1] % (size * size) == 0, "{} channels do not divide into blocks of {} x {}", x[1], size,
          size);
  const Index channels = x[1] / (size * size);
  const Tensor blocks =
      is_depth_first
          ? core::transpose(core::reshape(call.x(), {x[0], size, size, channels, x[2], x[3]}),
                            {0, 3, 4, 1, 5, 2})
          : core::transpose(core::reshape(call.x(), {x[0], channels, size, size, x[2], x[3]}),
                            {0, 1, 4, 2, 5, 3});
  const Shape y = blocks.shape();
  return {
      core::reshape(blocks, {y[0], y[1], y.slice(2, 4).num_elements(), y.slice(4).num_elements()})};
}

Tensors move_space_to_depth(const Call& call) {
  const auto [size, is_depth_first] = PixelBlocks(call);
  const Shape x = call.x().shape();
  require(x[2] % size == 0 && x[3] % size == 0,
          "an image of {} does not divide into blocks of {} x {}", x.slice(2), size, size);
  const Tensor blocks =
      core::transpose(core::reshape(call.x(), {x[0], x[1], x[2] / size, size, x[3] / size, size}),
                      is_depth_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4});
  const Shape y = blocks.shape();
  return {core::reshape(blocks, {y[0], y.slice(1, 4).num_elements(), y[4], y[5]})};
}

Tensors crop_or_pad_around_center(const Call& call) {
  const Tensor& x = call.x();
  const int rank = x.shape().rank();
  Integers all(rank);
  std::iota(all.begin(), all.end(), 0);
  const Shape axes = axes_from_start(call.integers("axes", all), rank);
  require(!call.integers("shape").empty() || axes.rank() == 0, "'shape' is empty");
  const Shape wanted = counts_of(call, "shape", axes.rank(), 0);
  const Shape none = Shape::filled(rank, 0);
  Shape begin = none, kept = x.shape(), before = none, after = none;
  for (int i = 0; i < axes.rank(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    kept[axis] = std::min(kept[axis], wanted[i]);
    begin[axis] = (x.shape()[axis] - kept[axis]) / 2;
    before[axis] = (wanted[i] - kept[axis]) / 2;
    after[axis] = wanted[i] - kept[axis] - before[axis];
  }
  return {core::pad(core::slice(x, begin, Shape::filled(rank, 1), kept), core::scalar(0, x.dtype()),
                    before, after, none)};
}

const ops::Family image_move_definitions([] {
  define({
      {"DepthToSpace", "input", "blocksize mode=DCR|CRD", move_depth_to_space},
      {"SpaceToDepth", "input", "blocksize mode=DCR|CRD", move_space_to_depth},
      {"CenterCropPad", "input_data $shape", "axes", crop_or_pad_around_center},
  });
});

}  // namespace
}  // namespace parton::onnx
