// Convolution, its transpose and its filters' gradient, as MXNet spells them.
#include "ops/call.h"
#include "ops/gradients.h"
#include "ops/nn/channels_last.h"
#include "ops/nn/filtering.h"

namespace parton::ops {
namespace {

struct MxnetFiltering : Filtering {
  using Filtering::Filtering;

  Shape kernel;
  Shape stride;
  Shape dilate;
  Shape pad;
  Index num_filter = 0;
  bool no_bias = false;
  std::string layout = "None";
  Sliding sliding;

  void fields(Fields& fields) override {
    fields.required("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("dilate", dilate);
    fields.optional("pad", pad);
    fields.required("num_filter", num_filter);
    fields.optional("num_group", groups);
    fields.optional("no_bias", no_bias);
    fields.choice("layout", layout, {"None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"});
    fields.hints({"workspace", "cudnn_tune", "cudnn_off"});
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    sliding = complete_window(kernel, stride, dilate, pad);
    require_count("num_filter", num_filter, 1);
    require_count("num_group", groups, 1);
    require(num_filter % groups == 0, "{} filters do not divide into {} groups", num_filter,
            groups);
  }

  int num_inputs() const override { return no_bias ? 2 : 3; }
  Sliding sliding_for(const Shapes& /*shapes*/) const override { return sliding; }

  const TensorSpec& require_data(const TensorSpec& x) const {
    require_spatial_input(require_real(x).shape, kernel.rank());
    require(x.shape[1] % groups == 0, "{} channels do not divide into {} groups", x.shape[1],
            groups);
    return x;
  }

  // Checks the inputs, and returns the output's spec without its spatial axes.
  TensorSpec check_inputs(ShapeInputs& inputs) const {
    const TensorSpec& x = require_data(inputs[0]);
    const Shape weight = result() == Result::image ? Shape{x.shape[1], num_filter / groups}
                                                   : Shape{num_filter, x.shape[1] / groups};
    inputs.expect(1, {joined(weight, kernel), x.dtype});
    if (!no_bias) inputs.expect(2, {{num_filter}, x.dtype});
    return {{x.shape[0], num_filter}, x.dtype};
  }

  // The gradients keep to MXNet's operators, for backends that know those and not the core set.
  Options window_attrs(const Shape& pads, Index filters) const {
    return {{"kernel", kernel},    {"stride", stride},      {"dilate", dilate}, {"pad", pads},
            {"num_group", groups}, {"num_filter", filters}, {"no_bias", true}};
  }

  Tensor gather(const Tensor& image, const Tensor& filters, const Shape& response,
                const Shape& pads) const {
    Tensor y = call("Convolution", {image, filters}, window_attrs(pads, response[1]));
    for (int axis = 2; axis < response.rank(); ++axis) {  // A target_shape can leave room for more.
      if (y.shape()[axis] != response[axis]) {
        y = slice_axis(y, axis, 0, static_cast<int>(response[axis]));
      }
    }
    return y;
  }

  Tensor spread(const Tensor& response, const Tensor& filters, const Shape& image,
                const Shape& pads) const {
    Shape rest = kernel;
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      rest[axis] = (image[axis + 2] + 2 * pads[axis] - sliding.reach(axis)) % stride[axis];
    }
    Options attrs = window_attrs(pads, image[1]);
    attrs.set("adj", rest);
    return call("Deconvolution", {response, filters}, attrs);
  }

  Tensor correlate(const Tensor& image, const Tensor& response, const Shape& pads) const {
    return call("_filter_gradient", {image, response}, window_attrs(pads, response.shape()[1]));
  }
};

struct Convolution : MxnetFiltering {
  Convolution() : MxnetFiltering(Result::response) {}

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [lead, dtype] = check_inputs(inputs);
    return {{joined(lead, sliding.positions(inputs[0].shape)), dtype}};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    Tensors grads(args.inputs.size());
    if (args.needed[0]) grads[0] = spread(dy, args.inputs[1], args.inputs[0].shape(), pad);
    if (args.needed[1]) grads[1] = correlate(args.inputs[0], dy, pad);
    if (!no_bias && args.needed[2]) grads[2] = sum_along(dy, 1);
    return grads;
  }
};

struct Deconvolution : MxnetFiltering {
  Deconvolution() : MxnetFiltering(Result::image) { no_bias = true; }

  Shape adj;
  Shape target_shape;

  void fields(Fields& fields) override {
    MxnetFiltering::fields(fields);
    fields.optional("adj", adj);
    fields.optional("target_shape", target_shape);
  }

  void configure(const Options& attrs) override {
    MxnetFiltering::configure(attrs);
    complete_tuple("adj", adj, kernel.rank(), 0);
    if (has_target()) complete_tuple("target_shape", target_shape, kernel.rank(), 1);
  }

  bool has_target() const {
    return std::any_of(target_shape.begin(), target_shape.end(), [](Index n) { return n != 0; });
  }

  Index unpadded_extent(const Shape& x, int axis) const {
    return Shape{x[axis + 2] - 1, stride[axis]}.num_elements() + sliding.reach(axis);
  }

  // A target shape overrides the padding.
  Shape padding(const Shape& x) const {
    Shape pads = pad;
    for (int axis = 0; has_target() && axis < kernel.rank(); ++axis) {
      const Index excess = unpadded_extent(x, axis) - target_shape[axis];
      require(excess >= 0, "target_shape {} is larger than the input can fill", target_shape);
      pads[axis] = (excess + 1) / 2;
    }
    return pads;
  }

  Sliding sliding_for(const Shapes& shapes) const override {
    const Shape pads = padding(shapes.response);
    return {kernel, stride, pads, pads, dilate};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = check_inputs(inputs);
    const Shape& x = inputs[0].shape;
    require(x.slice(2).num_elements() > 0, "the input's spatial axes must not be empty");
    const Shape pads = padding(x);
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      require(adj[axis] < stride[axis], "adj {} must be smaller than stride {}", adj, stride);
      y.shape.push_back(has_target() ? target_shape[axis]
                                     : unpadded_extent(x, axis) - 2 * pads[axis] + adj[axis]);
      require(y.shape[-1] > 0, "the padding {} leaves no output", pads);
    }
    return {y};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    const Shape pads = padding(x.shape());
    Tensors grads(args.inputs.size());
    if (args.needed[0]) grads[0] = gather(dy, args.inputs[1], x.shape(), pads);
    if (args.needed[1]) grads[1] = correlate(dy, x, pads);
    if (!no_bias && args.needed[2]) grads[2] = sum_along(dy, 1);
    return grads;
  }
};

// The filters' gradient, from an image and the gradient of its response.
struct FilterGradient final : MxnetFiltering {
  FilterGradient() : MxnetFiltering(Result::filters) {}

  int num_inputs() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(!layout.ends_with('C'), "the channels must come first");
    const TensorSpec& x = require_data(inputs[0]);
    require_spatial_input(inputs[1].shape, kernel.rank());
    inputs.expect(1, {joined({x.shape[0], num_filter}, inputs[1].shape.slice(2)), x.dtype});
    return {{joined({num_filter, x.shape[1] / groups}, kernel), x.dtype}};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& image = args.inputs[0];
    const Tensor& response = args.inputs[1];
    const Tensor& filters = args.output_grads[0];
    return {args.needed[0] ? spread(response, filters, image.shape(), pad) : Tensor(),
            args.needed[1] ? gather(image, filters, response.shape(), pad) : Tensor()};
  }
};

void register_convolution() {
  register_operator<FilterGradient>({"_filter_gradient", {"data", "response"}});
  const std::vector<std::string> inputs{"data", "weight", "bias"};
  register_operator<AnyLayout<Convolution, 2>>(
      {"Convolution", inputs, OpKind::general, {"Convolution_v1", "_npx_convolution"}});
  register_operator<AnyLayout<Deconvolution, 2>>(
      {"Deconvolution", inputs, OpKind::general, {"_npx_deconvolution"}});
}

const Family convolution_family(register_convolution);

}  // namespace
}  // namespace parton::ops
