#include "ops/onnx/windows.h"

#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::onnx {

Options convolution_attrs(const Call& call, const Shape& x, const Shape& filters) {
  return convolution_attrs(sliding_of(call, x, window_of(call, filters)), call.integer("group", 1));
}

Options convolution_attrs(const ops::Sliding& sliding, Index groups) {
  return {{"strides", sliding.strides},
          {"before", sliding.before},
          {"after", sliding.after},
          {"dilations", sliding.dilations},
          {"groups", groups}};
}

Shape window_of(const Call& call, const Shape& filters) {
  require(filters.rank() >= 3, "the filters {} must have three axes or more", filters);
  const Shape window = filters.slice(2);
  const Shape stated(call.integers("kernel_shape", {}));
  require(stated.rank() == 0 || stated == window, "'kernel_shape' is {}, but the filters have {}",
          stated, window);
  return window;
}

ops::Sliding stated_sliding(const Call& call, const Shape& x, const Shape& window) {
  const int rank = window.rank();
  require(rank >= 1, "the window must have at least one axis");
  ops::require_spatial_input(x, rank);
  for (const Index extent : window) ops::require_count("kernel_shape", extent, 1);
  const Shape pads = counts_of(call, "pads", 2 * rank, 0);
  return {window, counts_of(call, "strides", rank, 1), pads.slice(0, rank), pads.slice(rank),
          counts_of(call, "dilations", rank, 1)};
}

ops::Sliding sliding_of(const Call& call, const Shape& x, const Shape& window) {
  const ops::Sliding stated = stated_sliding(call, x, window);
  const std::string mode = call.text("auto_pad");
  if (mode == "NOTSET") return stated;
  ops::Sliding sliding = without_padding(stated);
  for (int axis = 0; axis < sliding.rank() && pads_to_same(call); ++axis) {
    const Index extent = x[axis + 2], stride = sliding.strides[axis];
    const Index last_start = (extent - 1) / stride * stride;
    const Index total = std::max<Index>(0, last_start - extent + sliding.reach(axis));
    sliding.before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    sliding.after[axis] = total - sliding.before[axis];
  }
  // Some exporters write both.
  const auto pads_like = [&](const ops::Sliding& other) {
    return stated.before == other.before && stated.after == other.after;
  };
  require(pads_like(without_padding(stated)) || pads_like(sliding),
          "'pads' contradicts auto_pad='{}'", mode);
  return sliding;
}

bool pads_to_same(const Call& call) { return call.text("auto_pad").starts_with("SAME"); }

ops::Sliding without_padding(ops::Sliding sliding) {
  sliding.before = sliding.after = Shape::filled(sliding.rank(), 0);
  return sliding;
}

Shape padded_shape(Shape image, const ops::Sliding& sliding) {
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    image[axis + 2] += sliding.before[axis] + sliding.after[axis];
  }
  return image;
}

Tensor with_channel_bias(const Tensor& y, const Tensor& bias) {
  if (!bias.defined()) return y;
  require(bias.shape() == Shape{y.shape()[1]}, "the bias is {}, but there are {} channels",
          bias.shape(), y.shape()[1]);
  return core::apply("add", {y, core::reshape(bias, ops::along(y.shape(), 1))});
}

}  // namespace parton::onnx
