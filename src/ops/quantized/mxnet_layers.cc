// MXNet's operators on codes, apart from products and recurrent networks.
#include <parton/ops.h>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/quantized/ranges.h"

namespace parton::ops {
namespace {

Tensor codes_as_floats(const Tensor& codes) { return core::cast(codes, DType::float32); }

// The last input of the operator on floats is the codes, whose type and range the result keeps.
struct KeepingRange : QuantizedForm {
  explicit KeepingRange(std::string_view float_op) : QuantizedForm(float_op) {}

  int num_inputs() const final { return of_floats().num_inputs() + 2; }
  int num_outputs() const final { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const final {
    const DType dtype = require_bytes(inputs, num_inputs() - 3);
    expect_ranges(inputs, num_inputs() - 2);
    return with_range({infer_as_floats(inputs)[0].shape, dtype});
  }

  virtual Tensor codes_from(const Tensors& operands) const {
    return call(of_floats().schema().name, operands, of_floats().attrs());
  }

  Tensors lower(const LoweringArgs& args) const final {
    const auto range = args.inputs.end() - 2;
    return {codes_from({args.inputs.begin(), range}), range[0], range[1]};
  }
};

struct ActivationOfCodes final : KeepingRange {
  ActivationOfCodes() : KeepingRange("Activation") {}

  void configure(const Options& attrs) override {
    KeepingRange::configure(attrs);
    require(attrs.get("act_type", "") == "relu", "'act_type' must be relu");
  }

  Tensor codes_from(const Tensors& operands) const override {
    return core::apply("maximum", operands[0], 0);
  }
};

struct PoolingOfCodes final : KeepingRange {
  PoolingOfCodes() : KeepingRange("Pooling") {}

  void configure(const Options& attrs) override {
    KeepingRange::configure(attrs);
    const std::string type = attrs.get("pool_type", "max");
    require(type == "max" || type == "avg", "'pool_type' is {}, but must be max or avg", type);
  }

  // Unlike Pooling, an average counts the padding that the "full" convention adds.
  Tensor codes_from(const Tensors& operands) const override {
    Options attrs = of_floats().attrs();
    float factor = 1;
    if (attrs.get("pool_type", "") == "avg" && !attrs.get<bool>("global_pool") &&
        attrs.get<std::optional<bool>>("count_include_pad").value_or(true)) {
      attrs.set("pool_type", "sum");
      factor /= static_cast<float>(attrs.get<Shape>("kernel").num_elements());
    }
    return rounded_to(operands[0].dtype(), call("Pooling", {codes_as_floats(operands[0])}, attrs),
                      factor);
  }
};

struct ConcatOfCodes final : QuantizedForm {
  ConcatOfCodes() : QuantizedForm("Concat") {}

  void configure(const Options& attrs) override {
    QuantizedForm::configure(attrs);
    require(count() <= INT32_MAX / 3, "'num_args' is too large");
  }

  int count() const { return of_floats().num_inputs(); }
  int num_inputs() const override { return 3 * count(); }
  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    DType dtype = DType::uint8;
    for (int part = 0; part < count(); ++part) {
      if (require_bytes(inputs, part) == DType::int8) dtype = DType::int8;
    }
    expect_ranges(inputs, count());
    return with_range({infer_as_floats(inputs)[0].shape, dtype});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const DType dtype = args.outputs[0].dtype;
    Tensor min = core::scalar(0, DType::float32);
    Tensor max = min;
    for (int bound = count(); bound < num_inputs(); bound += 2) {
      min = core::apply("minimum", {min, args.inputs[bound]});
      max = core::apply("maximum", {max, args.inputs[bound + 1]});
    }
    const Tensor factor = codes_per_unit(last_code_and_half(dtype), magnitude_of(min, max));
    Tensors parts;
    for (int index = 0; index < count(); ++index) {
      const Ranged part(args.inputs, index, count() + 2 * index);
      parts.push_back(rounded_to(dtype, codes_as_floats(part.codes) * (factor / part.factor())));
    }
    return with_range(call("Concat", parts, of_floats().attrs()), min, max);
  }
};

// Its result is bytes if it is calibrated, and otherwise int32.
struct ArithmeticOfCodes : MxnetQuantized {
  CalibratedRange range;

  void fields(Fields& fields) override { range.declare(fields); }
  int num_outputs() const override { return 3; }

  static const Shape& expect_operands(ShapeInputs& inputs) {
    require_bytes(inputs, 0);
    inputs.expect(1, {inputs[0].shape, require_bytes(inputs, 1)});
    expect_ranges(inputs, 2);
    return inputs[0].shape;
  }

  float output_factor(DType dtype) const {
    return codes_per_unit(last_code_and_half(dtype), range.magnitude());
  }
};

struct SumOfCodes final : ArithmeticOfCodes {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape shape = expect_operands(inputs);
    const DType bytes = inputs.dtype(0) == inputs.dtype(1) ? inputs.dtype(0) : DType::int8;
    return with_range({shape, range.is_set() ? bytes : DType::int32});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Ranged a(args.inputs, 0, 2);
    const Ranged b(args.inputs, 1, 4);
    const DType dtype = args.outputs[0].dtype;
    if (!range.is_set()) {
      const Tensor limit = a.magnitude + b.magnitude;
      const Tensor sum = (a.floats() + b.floats()) * codes_per_unit(1, limit) * last_code(dtype);
      return with_range(rounded_to(dtype, sum), -limit, limit);
    }
    // Beside int8, MXNet rounds a term of uint8 first.
    const auto term = [&](const Ranged& x) {
      const Tensor scaled = codes_as_floats(x.codes) * (output_factor(dtype) / x.factor());
      return x.codes.dtype() == dtype ? scaled : codes_as_floats(rounded_to(dtype, scaled));
    };
    return with_range(rounded_to(dtype, term(a) + term(b)), range.lower_bound(),
                      range.upper_bound());
  }
};

struct ElementProductOfCodes final : ArithmeticOfCodes {
  bool gives_floats = false;

  void fields(Fields& fields) override {
    ArithmeticOfCodes::fields(fields);
    fields.optional("enable_float_output", gives_floats);
  }

  int num_outputs() const override { return gives_floats ? 1 : 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape shape = expect_operands(inputs);
    if (gives_floats) return {{shape, DType::float32}};
    return with_range({shape, range.is_set() ? DType::int8 : DType::int32});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Ranged a(args.inputs, 0, 2);
    const Ranged b(args.inputs, 1, 4);
    const Tensor product = codes_as_floats(a.codes) * codes_as_floats(b.codes);
    if (gives_floats) return {product * (1 / a.factor() / b.factor())};
    if (!range.is_set()) {
      return with_range_of_products(core::cast(product, DType::int32), a.magnitude,
                                    last_code(a.codes.dtype()), b.magnitude,
                                    last_code(b.codes.dtype()));
    }
    const Tensor scaled = product * (output_factor(DType::int8) / a.factor() / b.factor());
    return with_range(rounded_to(DType::int8, trunc(scaled)), range.lower_bound(),
                      range.upper_bound());
  }
};

struct BatchNormOfCodes final : QuantizedForm {
  BatchNormOfCodes() : QuantizedForm("BatchNorm", {"min_calib_range", "max_calib_range"}) {}

  CalibratedRange range;

  void fields(Fields& fields) override {
    QuantizedForm::fields(fields);
    range.declare(fields);
  }

  int num_outputs() const override { return 3; }
  std::vector<int> state_inputs() const override { return of_floats().state_inputs(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(range.is_set(), "it must be calibrated, as in MXNet");
    require_bytes(inputs, 0);
    const Shape shape = infer_as_floats(inputs)[0].shape;
    for (int i = 1; i < 5; ++i) inputs.expect(i, {inputs[i].shape, DType::float32});
    expect_ranges(inputs, 5);
    return with_range({shape, DType::int8});
  }

  Tensors lower(const LoweringArgs& args) const override {
    constexpr float last = last_code_and_half(DType::int8);
    const Tensors& in = args.inputs;
    const Options attrs = of_floats().attrs();
    const auto eps = attrs.get<double>("eps");
    Tensor x = codes_as_floats(in[0]);
    if (in[0].dtype() == DType::uint8) {
      x = nearest_even(x * (last / last_code_and_half(DType::uint8)));
    }
    const Tensor inverse_deviation = 1 / sqrt(in[4] + eps);
    const Tensor gain =
        attrs.get<bool>("fix_gamma") ? inverse_deviation : in[1] * inverse_deviation;
    const float factor = codes_per_unit(last, range.magnitude());
    // MXNet hands oneDNN a variance of 1, to which that adds `eps` again.
    const Tensor slope = gain * magnitude_of(in[5], in[6]) * (factor / last / std::sqrt(1 + eps));
    const Tensor offset = (in[2] - in[3] * gain) * factor;
    const Shape channels = along(x.shape(), attrs.get<int>("axis"));
    return with_range(rounded_to(DType::int8, x * core::reshape(slope, channels) +
                                                  core::reshape(offset, channels)),
                      range.lower_bound(), range.upper_bound());
  }
};

void register_mxnet_layers() {
  const std::vector<std::string> ranged{"data", "min_data", "max_data"};
  const std::vector<std::string> pair{"lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max"};
  register_operator<ActivationOfCodes>({"_contrib_quantized_act", ranged});
  register_operator<PoolingOfCodes>({"_contrib_quantized_pooling", ranged});
  register_operator<KeepingRange>({"_contrib_quantized_flatten", ranged}, "Flatten");
  register_operator<KeepingRange>(
      {"_contrib_quantized_embedding", {"data", "weight", "min_weight", "max_weight"}},
      "Embedding");
  register_operator<ConcatOfCodes>({"_contrib_quantized_concat"});
  register_operator<SumOfCodes>({"_contrib_quantized_elemwise_add", pair});
  register_operator<ElementProductOfCodes>({"_contrib_quantized_elemwise_mul", pair});
  register_operator<BatchNormOfCodes>(
      {"_contrib_quantized_batch_norm",
       {"data", "gamma", "beta", "moving_mean", "moving_var", "min_data", "max_data"}});
}

const Family mxnet_layers_family(register_mxnet_layers);

}  // namespace
}  // namespace parton::ops
