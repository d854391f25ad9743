// MXNet's convolutions and dense layers on codes: its own operators, and the pieces that the
// quantized nodes of its MKLDNN backend are read as.
#include <parton/ops.h>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/quantized/ranges.h"

namespace parton::ops {
namespace {

// Its inputs are the data, the weights and any bias, and then ranges in that order.
class ProductOfCodes : public QuantizedForm {
 public:
  explicit ProductOfCodes(bool convolves)
      : QuantizedForm(convolves ? "Convolution" : "FullyConnected"), convolves_(convolves) {}

  double flops(SpecSpan inputs, SpecSpan outputs) const final {
    return of_floats().flops(inputs, outputs);
  }

 protected:
  bool convolves() const { return convolves_; }
  int first_range() const { return of_floats().num_inputs(); }
  bool has_bias() const { return first_range() > 2; }

  // Returns the output's shape.
  Shape infer_product(ShapeInputs& inputs, DType bias_type) const {
    require(!of_floats().attrs().get("layout", "").ends_with('C'), "the channels must come first");
    require_bytes(inputs, 0);
    const Shape shape = infer_as_floats(inputs)[0].shape;
    if (has_bias()) inputs.expect(2, {inputs[2].shape, bias_type});
    TensorSpecs specs{
        {inputs[0].shape, DType::uint8}, inputs[1], {{inputs[1].shape[0]}, DType::float32}};
    const std::shared_ptr<const Operator> layer = create(layer_name(), layer_attrs());
    ShapeInputs codes(layer->schema(), specs);
    layer->infer(codes);
    return shape;
  }

  // The exact sums, times one scale or one for each output.
  Tensor multiply(const Tensors& inputs, const Tensor& scales) const {
    Options attrs = layer_attrs();
    attrs.set("zero_point", zero_point_of(inputs[0].dtype()));
    return call(
        layer_name(),
        {as_unsigned(inputs[0]), inputs[1], core::broadcast(scales, {inputs[1].shape()[0]})},
        attrs);
  }

  Tensor plus_bias(const Tensor& y, const Tensor& bias) const {
    return core::apply("add", {y, convolves_ ? core::reshape(bias, along(y.shape(), 1)) : bias});
  }

 private:
  const char* layer_name() const {
    return convolves_ ? "_quantized_convolution" : "_quantized_dense";
  }

  Options layer_attrs() const {
    Options attrs = of_floats().attrs();
    for (const char* key : {"num_filter", "num_hidden", "layout"}) attrs.erase(key);
    attrs.set("no_bias", true);
    return attrs;
  }

  bool convolves_;
};

// With a bias of int8, and sums of int32.
struct ContribProduct final : ProductOfCodes {
  using ProductOfCodes::ProductOfCodes;

  int num_inputs() const override { return 3 * first_range(); }
  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape shape = infer_product(inputs, DType::int8);
    expect_ranges(inputs, first_range());
    return with_range({shape, DType::int32});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors& in = args.inputs;
    const Ranged data(in, 0, first_range());
    const Ranged weight(in, 1, first_range() + 2);
    Tensor sums = core::cast(multiply(in, core::scalar(1, DType::float32)), DType::int32);
    // MXNet's convolution of uint8 adds the bias's codes unscaled, and gives the range of int8's.
    const bool is_unscaled = convolves() && data.codes.dtype() == DType::uint8;
    if (has_bias() && is_unscaled) {
      sums = plus_bias(sums, core::cast(in[2], DType::int32));
    } else if (has_bias()) {
      const Ranged bias(in, 2, first_range() + 4);
      const Tensor factor =
          data.factor() * weight.factor() * bias.magnitude / last_code_and_half(DType::int8);
      sums = plus_bias(sums,
                       rounded_to(DType::int32, trunc(core::cast(in[2], DType::float32) * factor)));
    }
    return with_range_of_products(sums, data.magnitude,
                                  last_code(is_unscaled ? DType::int8 : data.codes.dtype()),
                                  weight.magnitude, last_code(DType::int8));
  }
};

// With a bias and a result of float32. The weights may have a range for each output.
struct MkldnnProduct final : ProductOfCodes {
  using ProductOfCodes::ProductOfCodes;

  int num_inputs() const override { return first_range() + 4; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape shape = infer_product(inputs, DType::float32);
    const int weight_range = first_range() + 2;
    const bool for_each_output =
        inputs.is_known(weight_range) && inputs[weight_range].shape != Shape{1};
    for (int input = first_range(); input < inputs.size(); ++input) {
      const Index count = input >= weight_range && for_each_output ? inputs[1].shape[0] : 1;
      inputs.expect(input, {{count}, DType::float32});
    }
    return {{shape, DType::float32}};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors& in = args.inputs;
    const Tensor factor =
        Ranged(in, 0, first_range()).factor() * Ranged(in, 1, first_range() + 2).factor();
    const Tensor y = multiply(in, 1 / factor);
    if (!has_bias()) return {y};
    // oneDNN adds the bias to the sums, as an integer.
    const Tensor codes = in[2] * factor;
    const Tensor has_fraction = core::apply("less", abs(codes), 0x1p22);
    return {plus_bias(y, core::select(has_fraction, nearest_even(codes) / factor, in[2]))};
  }
};

// The data of a product, as it is. It settles the shape of float weights, which the node that
// rounds them cannot: that must not depend on the data, or it would run in every call.
struct MkldnnInput final : QuantizedForm {
  explicit MkldnnInput(std::string_view float_op) : QuantizedForm(float_op) {}

  int num_inputs() const override { return of_floats().num_inputs(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    infer_as_floats(inputs);
    return {inputs[0]};
  }

  Tensors lower(const LoweringArgs& args) const override { return {args.inputs[0]}; }
};

// Floats as int32, in the units of a product of the codes `a` and `b`, whose types it reads.
struct MkldnnSums final : MxnetQuantized {
  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(0, {inputs[0].shape, DType::float32});
    for (const int input : {1, 2}) require_bytes(inputs, input);
    expect_ranges(inputs, 3);
    return with_range({inputs[0].shape, DType::int32});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Ranged a(args.inputs, 1, 3);
    const Ranged b(args.inputs, 2, 5);
    return with_range_of_products(
        rounded_to(DType::int32, args.inputs[0] * (a.factor() * b.factor())), a.magnitude,
        last_code(a.codes.dtype()), b.magnitude, last_code(b.codes.dtype()));
  }
};

void register_mxnet_products() {
  const std::vector<std::string> inputs{"data", "weight"};
  register_operator<ContribProduct>({"_contrib_quantized_conv", inputs}, true);
  register_operator<ContribProduct>({"_contrib_quantized_fully_connected", inputs}, false);
  register_operator<MkldnnProduct>({"_mkldnn_convolution", inputs}, true);
  register_operator<MkldnnProduct>({"_mkldnn_dense", inputs}, false);
  register_operator<MkldnnInput>({"_mkldnn_convolution_input", inputs, OpKind::view},
                                 "Convolution");
  register_operator<MkldnnInput>({"_mkldnn_dense_input", inputs, OpKind::view}, "FullyConnected");
  register_operator<MkldnnSums>(
      {"_mkldnn_sums", {"data", "a", "b", "min_a", "max_a", "min_b", "max_b"}});
}

const Family mxnet_products_family(register_mxnet_products);

}  // namespace
}  // namespace parton::ops
