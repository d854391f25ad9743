#include "ops/quantized/ranges.h"

#include <parton/ops.h>

#include "ops/call.h"
#include "ops/core/core.h"

namespace parton::ops {
namespace {

constexpr float least_range = 0x1p-100F;
constexpr float factor_of_empty_range = 0x1p31F;

Tensor with_top_bit_flipped(const Tensor& bytes) { return core::apply("xor", bytes, 128); }

}  // namespace

float codes_per_unit(float last, float magnitude) {
  return magnitude < least_range ? factor_of_empty_range : last / magnitude;
}

Tensor codes_per_unit(float last, const Tensor& magnitude) {
  return core::select(core::apply("less", magnitude, least_range),
                      core::scalar(factor_of_empty_range, DType::float32),
                      core::apply("divide", last, magnitude));
}

Tensor magnitude_of(const Tensor& min, const Tensor& max) {
  const Tensor larger = core::apply("maximum", {abs(min), abs(max)});
  return larger.shape() == Shape{1} ? core::reshape(larger, {}) : larger;
}

Tensor Ranged::floats() const {
  return core::apply("multiply",
                     {core::cast(codes, DType::float32),
                      core::apply("divide", magnitude, last_code_and_half(codes.dtype()))});
}

Tensor rounded_to(DType dtype, const Tensor& x, float factor) {
  const bool is_literal = dtype != DType::int32 && AffineCoding::is_scale(1 / factor);
  const Tensor scaled = is_literal || factor == 1 ? x : core::apply("multiply", x, factor);
  if (dtype == DType::int32) {
    const double most = std::nextafter(last_code(dtype), 0.0F);
    return core::cast(core::clamp(nearest_even(scaled), -most, most), dtype);
  }
  const Tensor bytes =
      call("core.quantize", {scaled},
           {{"scale", is_literal ? 1 / factor : 1}, {"zero_point", zero_point_of(dtype)}});
  return dtype == DType::int8 ? core::cast(with_top_bit_flipped(bytes), dtype) : bytes;
}

Tensor as_unsigned(const Tensor& codes) {
  return codes.dtype() == DType::int8 ? with_top_bit_flipped(core::cast(codes, DType::uint8))
                                      : codes;
}

TensorSpecs with_range(const TensorSpec& codes) {
  return {codes, {{1}, DType::float32}, {{1}, DType::float32}};
}

Tensors with_range(const Tensor& codes, const Tensor& min, const Tensor& max) {
  return {codes, core::reshape(min, {1}), core::reshape(max, {1})};
}

Tensors with_range_of_products(const Tensor& sums, const Tensor& magnitude_a, float last_a,
                               const Tensor& magnitude_b, float last_b) {
  const Tensor limit = magnitude_a / last_a * (magnitude_b / last_b) * last_code(DType::int32);
  return with_range(sums, -limit, limit);
}

DType require_bytes(const ShapeInputs& inputs, int index) {
  const DType dtype = inputs.dtype(index);
  require(dtype == DType::int8 || dtype == DType::uint8, "'{}' is {}, but must be int8 or uint8",
          inputs.name(index), dtype);
  return dtype;
}

void expect_ranges(ShapeInputs& inputs, int first) {
  for (int input = first; input < inputs.size(); ++input) {
    with_context([] { return "a bound of a range"; },
                 [&] {
                   inputs.expect(input, {{1}, DType::float32});
                 });
  }
}

void CalibratedRange::declare(Fields& fields) {
  fields.optional("min_calib_range", min);
  fields.optional("max_calib_range", max);
}

Tensor CalibratedRange::lower_bound() const {
  return core::scalar(min.value_or(0), DType::float32);
}

Tensor CalibratedRange::upper_bound() const {
  return core::scalar(max.value_or(0), DType::float32);
}

DType CalibratedRange::type_for(std::string_view out_type) const {
  const bool is_unsigned = out_type == "auto" ? is_set() && min >= 0 : out_type == "uint8";
  return is_unsigned ? DType::uint8 : DType::int8;
}

void QuantizedForm::fields(Fields& fields) {
  for (auto& [key, value] : float_attrs_) fields.optional(key, value);
}

void QuantizedForm::configure(const Options& attrs) {
  Options own;
  Options rest;
  for (const auto& [key, value] : attrs) {
    (std::ranges::count(own_keys_, key) > 0 ? own : rest).set(key, value);
  }
  Operator::configure(own);
  of_floats_ = create(float_op_, rest);
  const Options complete = of_floats_->attrs();
  float_attrs_.assign(complete.begin(), complete.end());
}

TensorSpecs QuantizedForm::infer_as_floats(ShapeInputs& inputs) const {
  TensorSpecs specs(of_floats_->num_inputs(), {Shape::unknown(), DType::float32});
  for (int i = 0; i < std::ssize(specs); ++i) {
    if (inputs.is_known(i)) specs[i].shape = inputs[i].shape;
  }
  ShapeInputs floats(of_floats_->schema(), specs);
  TensorSpecs outputs = of_floats_->infer(floats);
  for (int i = 0; i < floats.size(); ++i) inputs.expect(i, {floats[i].shape, inputs.dtype(i)});
  return outputs;
}

}  // namespace parton::ops
