// ONNX's convolutions, and Col2Im, which is a transposed one without filters.
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/interpolation.h"
#include "ops/onnx/windows.h"

namespace parton::onnx {
namespace {

using ops::joined;

Tensors convolve(const Call& call) {
  const Tensor& filters = call.input("W");
  const Tensor y = parton::call("core.convolution", {call.x(), filters},
                                convolution_attrs(call, call.x().shape(), filters.shape()));
  return {with_channel_bias(y, call.optional_input("B"))};
}

// Empty unless the attributes ask for a size, from which the padding then follows.
Shape requested_extents(const Call& call, const Shape& x, const Shape& strides) {
  const int rank = strides.rank();
  const auto stated = std::ssize(call.integers("output_shape", {}));
  if (stated == rank + 2) return counts_of(call, "output_shape", rank + 2, 0).slice(2);
  if (stated > 0) return counts_of(call, "output_shape", rank, 1);
  Shape extents;
  for (int axis = 0; axis < rank && pads_to_same(call); ++axis) {
    extents.push_back(Shape{x[axis + 2], strides[axis]}.num_elements());
  }
  return extents;
}

Tensors convolve_transposed(const Call& call) {
  const Tensor& filters = call.input("W");
  const Shape x = call.x().shape();
  ops::Sliding sliding = stated_sliding(call, x, window_of(call, filters.shape()));
  if (call.text("auto_pad") == "VALID") sliding = sliding_of(call, x, sliding.window);
  const Shape extra = counts_of(call, "output_padding", sliding.rank(), 0);
  const Shape requested = requested_extents(call, x, sliding.strides);
  const Index groups = call.integer("group", 1);
  ops::require_count("group", groups, 1);

  // The output may go on past the last window.
  Shape reached{x[0], Shape{filters.shape()[1], groups}.num_elements()};
  Shape unreached{0, 0};
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    ops::require_count("the input's extent", x[axis + 2], 1);
    const Index covered = (x[axis + 2] - 1) * sliding.strides[axis] + sliding.reach(axis);
    Index extent = covered + extra[axis] - sliding.before[axis] - sliding.after[axis];
    if (requested.rank() > 0) {
      extent = requested[axis];
      const Index total = std::max<Index>(0, covered + extra[axis] - extent);
      sliding.before[axis] = call.text("auto_pad") == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    const Index rest = covered - sliding.before[axis];
    reached.push_back(std::min(extent, rest));
    require(reached[-1] > 0, "the padding leaves nothing of axis {}", axis + 2);
    unreached.push_back(extent - reached[-1]);
    sliding.after[axis] = rest - reached[-1];
  }
  Options attrs = convolution_attrs(sliding, groups);
  attrs.set("shape", reached);
  const Tensor y = parton::call("core.convolution_input_gradient", {call.x(), filters}, attrs);
  const Shape none = Shape::filled(x.rank(), 0);
  return {with_channel_bias(core::pad(y, core::scalar(0, y.dtype()), none, unreached, none),
                            call.optional_input("B"))};
}

// Batch x channels x taps x positions, in that order but not in that shape.
Tensor deformed_windows(const Call& call, const ops::Sliding& sliding, const Shape& positions) {
  const Shape x = call.x().shape();
  const int rank = sliding.rank();
  const Index groups = call.integer("offset_group", 1);
  require(groups > 0 && x[1] % groups == 0, "{} channels do not divide into {} groups of offsets",
          x[1], groups);
  const Index images = Shape{x[0], groups}.num_elements();
  const Index taps = sliding.window.num_elements();
  const Shape both = joined(sliding.window, positions);
  // An input with `count` numbers for each tap and position.
  const auto by_tap = [&](const char* name, Index count) {
    const Shape wanted = joined({x[0], Shape{groups, taps, count}.num_elements()}, positions);
    require_shape(call, name, wanted);
    return core::reshape(call.input(name), {images, taps, count, positions.num_elements()});
  };

  const Tensor offsets = by_tap("offset", rank);
  const Shape points{images, both.num_elements()};
  std::vector<Taps> neighbors;
  for (int axis = 0; axis < rank; ++axis) {
    const Tensor regular =
        core::coordinates(both, axis) * static_cast<double>(sliding.dilations[axis]) +
        core::coordinates(both, rank + axis) * static_cast<double>(sliding.strides[axis]) -
        static_cast<double>(sliding.before[axis]);
    const Tensor position =
        core::reshape(core::broadcast(core::cast(regular, offsets.dtype()), both), {points[1]}) +
        core::reshape(core::narrow(offsets, 2, axis, 1), points);
    neighbors.push_back(linear_taps(near_axis(position, x[axis + 2])));
  }
  Tensor windows =
      sample(core::reshape(call.x(), joined({images, x[1] / groups}, x.slice(2))), neighbors);
  if (!call.has("mask")) return windows;
  return windows * core::reshape(by_tap("mask", 1), {images, 1, points[1]});
}

Tensors convolve_deformed(const Call& call) {
  const Shape x = call.x().shape();
  const Shape filters = call.input("W").shape();
  const ops::Sliding sliding = stated_sliding(call, x, window_of(call, filters));
  const Shape positions = sliding.positions(x);
  const Index groups = call.integer("group", 1);
  require(
      groups > 0 && filters[0] % groups == 0 && x[1] % groups == 0 && x[1] / groups == filters[1],
      "the image {} and the filters {} do not fit {} groups", x, filters, groups);
  const Index terms = filters.slice(1).num_elements();
  const Tensor y =
      core::matmul(core::reshape(call.input("W"), {groups, filters[0] / groups, terms}),
                   core::reshape(deformed_windows(call, sliding, positions),
                                 {x[0], groups, terms, positions.num_elements()}));
  return {with_channel_bias(core::reshape(y, joined({x[0], filters[0]}, positions)),
                            call.optional_input("B"))};
}

Tensors convolve_causally(const Call& call) {
  const Tensor& x = call.x();
  const Shape filters = call.input("weight").shape();
  ops::require_spatial_input(x.shape(), 1);
  const Index channels = x.shape()[1], length = x.shape()[2];
  require_shape(call, "weight", {channels, 1, filters[-1]});
  const ops::Sliding sliding{filters.slice(2), {1}, {0}, {0}, counts_of(call, "dilation", 1, 1)};
  sliding.validate(x.shape());

  const Shape state{x.shape()[0], channels, sliding.reach(0) - 1};
  require_shape(call, "past_state", state);
  const Tensor past =
      call.has("past_state") ? call.input("past_state") : core::full(state, 0, x.dtype());
  if (ops::is_empty(x)) return {x, past};
  const Tensor whole = core::concatenate({past, x}, 2);
  const Tensor y = with_channel_bias(parton::call("core.convolution", {whole, call.input("weight")},
                                                  convolution_attrs(sliding, channels)),
                                     call.optional_input("bias"));
  return {call.text("activation") == "none" ? y : y * sigmoid(y),
          core::narrow(whole, 2, length, state[2])};
}

Tensors columns_to_image(const Call& call) {
  const Shape columns = call.x().shape();
  require(columns.rank() == 3,
          "the input must have 3 axes: batch, channels times taps, and blocks");
  const Shape window(call.integers("block_shape"));
  Shape image = joined({columns[0], 0}, counts_of(call, "image_shape", window.rank(), 0));
  const ops::Sliding sliding = stated_sliding(call, image, window);
  const Index taps = window.num_elements(), blocks = sliding.positions(image).num_elements();
  require(columns[1] % taps == 0 && columns[2] == blocks,
          "the input is {}, but the image has {} blocks of {} taps", columns, blocks, taps);
  image[1] = columns[1] / taps;
  const Tensor padded =
      ops::scatter_windows(core::reshape(call.x(), {image[0], image[1], taps, blocks}),
                           without_padding(sliding), padded_shape(image, sliding));
  return {
      core::slice(padded, joined({0, 0}, sliding.before), Shape::filled(image.rank(), 1), image)};
}

const ops::Family convolution_definitions([] {
  define({
      {"Conv", "X W B", convolution_attributes, convolve},
      {"ConvTranspose", "X W B",
       std::string(convolution_attributes) + " output_padding output_shape", convolve_transposed},
      {"DeformConv", "X W offset B mask", "pads strides dilations kernel_shape group offset_group",
       convolve_deformed},
      {"CausalConvWithState", "input weight bias past_state", "activation=none|silu|swish dilation",
       convolve_causally, 2},
      {"Col2Im", "input $image_shape $block_shape", "pads strides dilations", columns_to_image},
  });
});

}  // namespace
}  // namespace parton::onnx
