// What convolution, its transpose and their gradients share.
#pragma once

#include "ops/gradients.h"
#include "ops/nn/window.h"

namespace parton::ops {

template <class Derived>
struct Filtering : RealOperator<Derived> {
  Shape kernel;
  Shape stride;
  Shape dilate;
  Shape pad;
  Index num_filter = 0;
  Index num_group = 1;
  bool no_bias = false;
  std::string layout = "None";

  void fields(Fields& fields) override {
    fields.required("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("dilate", dilate);
    fields.optional("pad", pad);
    fields.required("num_filter", num_filter);
    fields.optional("num_group", num_group);
    fields.optional("no_bias", no_bias);
    fields.choice("layout", layout, {"None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"});
    fields.hints({"workspace", "cudnn_tune", "cudnn_off"});
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    complete_window(kernel, stride, dilate, pad);
    require_count("num_filter", num_filter, 1);
    require_count("num_group", num_group, 1);
    require(num_filter % num_group == 0, "{} filters do not divide into {} groups", num_filter,
            num_group);
  }

  int num_inputs() const override { return no_bias ? 2 : 3; }

  // Checks the inputs, and returns the output's spec without its spatial axes.
  TensorSpec check_inputs(ShapeInputs& inputs, bool transposed) const {
    const TensorSpec& x = require_real(inputs[0]);
    require_spatial_input(x.shape, kernel.rank());
    const Index channels = x.shape[1];
    require(channels % num_group == 0, "{} channels do not divide into {} groups", channels,
            num_group);
    const Shape weight = transposed ? Shape{channels, num_filter / num_group}
                                    : Shape{num_filter, channels / num_group};
    inputs.expect(1, {joined(weight, kernel), x.dtype});
    if (!no_bias) inputs.expect(2, {{num_filter}, x.dtype});
    return {{x.shape[0], num_filter}, x.dtype};
  }

  Index reach(int axis) const { return (kernel[axis] - 1) * dilate[axis] + 1; }

  // A convolution relates an image, filters and a response. These give each from the other two,
  // and so make up all its gradients, of any order.
  Options window_attrs(const Shape& pads, Index filters) const {
    return {{"kernel", kernel},       {"stride", stride},      {"dilate", dilate}, {"pad", pads},
            {"num_group", num_group}, {"num_filter", filters}, {"no_bias", true}};
  }

  Tensor gather(const Tensor& image, const Tensor& filters, const Shape& response,
                const Shape& pads) const {
    Tensor result = invoke("Convolution", {image, filters}, window_attrs(pads, response[1]))[0];
    for (int axis = 2; axis < response.rank(); ++axis) {  // A target_shape can leave room for more.
      if (result.shape()[axis] != response[axis]) {
        result = slice_axis(result, axis, 0, static_cast<int>(response[axis]));
      }
    }
    return result;
  }

  Tensor spread(const Tensor& response, const Tensor& filters, const Shape& image,
                const Shape& pads) const {
    Shape rest = kernel;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      rest[axis] = (image[axis + 2] + 2 * pads[axis] - reach(axis)) % stride[axis];
    }
    Options attrs = window_attrs(pads, image[1]);
    attrs.set("adj", rest);
    return invoke("Deconvolution", {response, filters}, attrs)[0];
  }

  Tensor correlate(const Tensor& image, const Tensor& response, const Shape& pads) const {
    return invoke("_filter_gradient", {image, response},
                  window_attrs(pads, response.shape()[1]))[0];
  }
};

}  // namespace parton::ops
