// core.quantized_convolution: core.convolution, in floats that are wide enough for exact sums.
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/window.h"
#include "ops/quantized/coding.h"

namespace parton::ops {
namespace {

struct CoreQuantizedConvolution final : WithoutGradient<Operator> {
  Sliding sliding;  // Its window is the filters'.
  Index groups = 1;
  Index zero_point = 0;
  std::shared_ptr<const Operator> of_floats;

  void fields(Fields& fields) override {
    fields.required("strides", sliding.strides);
    fields.required("before", sliding.before);
    fields.required("after", sliding.after);
    fields.required("dilations", sliding.dilations);
    fields.required("groups", groups);
    fields.required("zero_point", zero_point);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_zero_point(zero_point);
    Options window = this->attrs();
    window.erase("zero_point");
    of_floats = create("core.convolution", window);
  }

  static DType exact_type(const Shape& filters) {
    constexpr Index most_terms_in_float32 = (Index{1} << 24) / (Index{UINT8_MAX} * -INT8_MIN);
    return filters.slice(1).num_elements() <= most_terms_in_float32 ? DType::float32
                                                                    : DType::float64;
  }

  static TensorSpecs as_floats(const Shape& x, const Shape& filters) {
    return {{x, exact_type(filters)}, {filters, exact_type(filters)}};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs.dtype(0) == DType::uint8, "expected uint8, got {}; quantize it first",
            inputs.dtype(0));
    const Shape filters = inputs[1].shape;
    inputs.expect(1, {filters, DType::int8});
    TensorSpecs specs{{inputs[0].shape, DType::float32}, {filters, DType::float32}};
    ShapeInputs floats(of_floats->schema(), specs);
    TensorSpecs outputs = of_floats->infer(floats);
    require_exact_sum(filters.slice(1).num_elements());
    inputs.expect(2, {{filters[0]}, DType::float32});
    return outputs;
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return of_floats->flops(inputs, outputs);
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const override {
    return of_floats->scratch_bytes(as_floats(inputs[0].shape, inputs[1].shape), outputs, threads);
  }

  void compute(const KernelArgs& args) const override {
    KernelArgs codes = args;
    codes.inputs = args.inputs.first(2);
    run_as(exact_type(args.inputs[1].shape()), codes, [&](const KernelArgs& floats) {
      const TensorView& copy = floats.inputs[0];
      dispatch_real(copy.spec.dtype, [&]<class T>() {
        for (T& x : std::span(copy.as<T>(), copy.size())) x -= static_cast<T>(zero_point);
      });
      of_floats->compute(floats);
    });

    const AxisSplit planes(args.outputs[0].shape(), 1);
    for_ranges(planes.outer * planes.extent, planes.inner, args.num_threads,
               [&](Index first, Index last) {
                 for (Index plane = first; plane < last; ++plane) {
                   const float scale = args.inputs[2].as<float>()[plane % planes.extent];
                   float* const sums = args.outputs[0].as<float>() + plane * planes.inner;
                   for (float& sum : std::span(sums, planes.inner)) sum *= scale;
                 }
               });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor values =
        call("core.dequantize", {args.inputs[0]}, {{"scale", 1}, {"zero_point", zero_point}});
    const Tensor sums =
        call("core.convolution", {values, core::cast(args.inputs[1], DType::float32)},
             of_floats->attrs());
    return {core::apply("multiply", {sums, core::reshape(args.inputs[2], along(sums.shape(), 1))})};
  }
};

void register_core_quantized_convolution() {
  register_operator<CoreQuantizedConvolution>(
      {"core.quantized_convolution", {"x", "filters", "scales"}});
}

const Family core_quantized_convolution_family(register_core_quantized_convolution);

}  // namespace
}  // namespace parton::ops
