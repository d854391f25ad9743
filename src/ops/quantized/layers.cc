// The quantized operators that graphs, exports and profiles show.
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/window.h"
#include "ops/quantized/coding.h"

namespace parton::ops {
namespace {

struct AffineConversion final : WithoutGradient<LoweredOperator>, AffineCoding {
  explicit AffineConversion(std::string_view core_name) : core_name(core_name) {}

  std::string_view core_name;
  std::shared_ptr<const Operator> core_form;

  void fields(Fields& fields) override { declare(fields); }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    validate();
    core_form = create(core_name, this->attrs());
  }

  TensorSpecs infer(ShapeInputs& inputs) const override { return core_form->infer(inputs); }

  Tensors lower(const LoweringArgs& args) const override {
    return invoke(core_name, args.inputs, attrs());
  }
};

struct QuantizedLayer : WithoutGradient<LoweredOperator> {
  WeightCoding coding;

  void fields(Fields& fields) override {
    fields.optional("group_size", coding.group_size);
    fields.optional("bits", coding.bits);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    coding.validate();
  }

  int num_inputs() const override { return 1 + coding.num_inputs(); }
  bool takes_16_bit_floats() const final { return true; }
};

struct QuantizedLayerWithBias : QuantizedLayer {
  bool no_bias = false;
  Index zero_point = 0;

  void fields(Fields& fields) override {
    QuantizedLayer::fields(fields);
    fields.optional("no_bias", no_bias);
    fields.optional("zero_point", zero_point);
  }

  void configure(const Options& attrs) override {
    QuantizedLayer::configure(attrs);
    require_zero_point(zero_point);
  }

  int num_inputs() const final { return QuantizedLayer::num_inputs() + (no_bias ? 0 : 1); }

  void expect_bias(ShapeInputs& inputs, Index count) const {
    if (no_bias) return;
    with_context([] { return "the bias"; },
                 [&] {
                   inputs.expect(num_inputs() - 1, {{count}, DType::float32});
                 });
  }

  Tensor with_bias(const Tensor& y, const Tensors& inputs, const Shape& shape) const {
    return no_bias ? y : core::apply("add", {y, core::reshape(inputs.back(), shape)});
  }
};

struct QuantizedDense final : QuantizedLayerWithBias {
  bool flatten = true;

  void fields(Fields& fields) override {
    QuantizedLayerWithBias::fields(fields);
    fields.optional("flatten", flatten);
  }

  // The axes before this one are rows, and the others are features.
  int first_feature_axis(const Shape& x) const { return flatten ? 1 : x.rank() - 1; }
  Index depth_of(const Shape& x) const { return x.slice(first_feature_axis(x)).num_elements(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape x = inputs[0].shape;
    require(x.rank() > 0, "the input needs at least one axis");
    const Index units = coding.expect_product(inputs, depth_of(x), zero_point);
    expect_bias(inputs, units);
    return {{joined(x.slice(0, first_feature_axis(x)), {units}), DType::float32}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return 2.0 * static_cast<double>(outputs[0].shape.num_elements()) *
           static_cast<double>(depth_of(inputs[0].shape));
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Shape& shape = args.outputs[0].shape;
    Tensors operands(args.inputs.begin(), args.inputs.begin() + 1 + coding.num_inputs());
    if (flatten || x.rank() == 1) {
      operands[0] = core::reshape(operands[0], {x.num_elements() / depth_of(x), depth_of(x)});
    }
    const Tensor y = call(
        "core.quantized_matmul", operands,
        {{"zero_point", zero_point}, {"group_size", coding.group_size}, {"bits", coding.bits}});
    return {core::reshape(with_bias(y, args.inputs, {shape[-1]}), shape)};
  }
};

struct QuantizedConvolution final : QuantizedLayerWithBias {
  Shape kernel;
  Shape stride;
  Shape dilate;
  Shape pad;
  Index groups = 1;
  Sliding sliding;

  void fields(Fields& fields) override {
    QuantizedLayerWithBias::fields(fields);
    fields.required("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("dilate", dilate);
    fields.optional("pad", pad);
    fields.optional("num_group", groups);
  }

  void configure(const Options& attrs) override {
    QuantizedLayerWithBias::configure(attrs);
    sliding = complete_window(kernel, stride, dilate, pad);
    require_count("num_group", groups, 1);
  }

  Shape one_filter(const Shape& x) const { return joined({x[1] / groups}, kernel); }

  // Returns the number of filters.
  Index expect_filters(ShapeInputs& inputs, const Shape& filter) const {
    if (coding.group_size > 0) return coding.expect(inputs, filter.num_elements());
    require_exact_sum(filter.num_elements());
    const Index count = at_least_1d(inputs[1].shape)[0];
    inputs.expect(1, {joined({count}, filter), DType::int8});
    inputs.expect(2, {{count}, DType::float32});
    return count;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape x = inputs[0].shape;
    require_activations(inputs.dtype(0), zero_point, coding.group_size);
    require_spatial_input(x, kernel.rank());
    require(x[1] % groups == 0, "{} channels do not divide into {} groups", x[1], groups);
    const Index filters = expect_filters(inputs, one_filter(x));
    require(filters % groups == 0, "{} filters do not divide into {} groups", filters, groups);
    expect_bias(inputs, filters);
    return {{joined({x[0], filters}, sliding.positions(x)), DType::float32}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return 2.0 * static_cast<double>(outputs[0].shape.num_elements()) *
           static_cast<double>(one_filter(inputs[0].shape).num_elements());
  }

  Options window_attrs() const {
    return {{"strides", stride},
            {"before", pad},
            {"after", pad},
            {"dilations", dilate},
            {"groups", groups}};
  }

  Tensor convolve_codes(const Tensor& codes, Index zero, const Tensors& inputs) const {
    Options attrs = window_attrs();
    attrs.set("zero_point", zero);
    return call("core.quantized_convolution", {codes, inputs[1], inputs[2]}, attrs);
  }

  Tensor convolve(const Tensors& inputs, const Shape& shape) const {
    const Tensor& x = inputs[0];
    if (is_empty(x)) return core::full(shape, 0, DType::float32);
    if (x.dtype() == DType::uint8) return convolve_codes(x, zero_point, inputs);
    if (coding.group_size > 0) {
      const Shape filter = one_filter(x.shape());
      const Tensor matrix = coding.decoded(inputs, filter.num_elements());
      return call("core.convolution", {x, core::reshape(matrix, joined({shape[1]}, filter))},
                  window_attrs());
    }
    constexpr Index middle = 128;
    const RunTimeScale scale(core::reshape(x, {shape[0], x.shape().slice(1).num_elements()}));
    const Tensor codes = call("core.quantize", {core::reshape(scale.scaled, x.shape())},
                              {{"scale", 1}, {"zero_point", middle}});
    return core::apply("multiply", {convolve_codes(codes, middle, inputs),
                                    core::reshape(scale.steps, along(shape, 0))});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape& shape = args.outputs[0].shape;
    return {with_bias(convolve(args.inputs, shape), args.inputs, along(shape, 1))};
  }
};

struct QuantizedEmbedding final : QuantizedLayer {
  Index output_dim = 0;

  void fields(Fields& fields) override {
    QuantizedLayer::fields(fields);
    fields.required("output_dim", output_dim);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("output_dim", output_dim, 1);
    const Index rows = coding.expect(inputs, output_dim);
    require(rows > 0, "the table has no rows");
    return {{joined(inputs[0].shape, {output_dim}), DType::float32}};
  }

  double flops(SpecSpan /*inputs*/, SpecSpan outputs) const override {
    return static_cast<double>(outputs[0].shape.num_elements());
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& ids = args.inputs[0];
    const Tensor rows = core::reshape(core::cast(ids, DType::int64), {ids.shape().num_elements()});
    Tensors chosen = args.inputs;
    for (const int input : {1, 2}) chosen[input] = core::gather(chosen[input], rows, 0);
    return {core::reshape(coding.decoded(chosen, output_dim), args.outputs[0].shape)};
  }
};

void register_quantized_layers() {
  register_operator<AffineConversion>({"_quantize", {"data"}, OpKind::elementwise},
                                      "core.quantize");
  register_operator<AffineConversion>({"_dequantize", {"data"}, OpKind::elementwise},
                                      "core.dequantize");
  const std::vector<std::string> inputs{"data", "weight", "scales"};
  register_operator<QuantizedDense>({"_quantized_dense", inputs});
  register_operator<QuantizedConvolution>({"_quantized_convolution", inputs});
  register_operator<QuantizedEmbedding>({"_quantized_embedding", inputs});
}

const Family quantized_layers_family(register_quantized_layers);

}  // namespace
}  // namespace parton::ops
