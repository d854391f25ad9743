// How MXNet's quantized operators hold numbers: integers around 0, beside the range that they span.
#pragma once

#include <optional>

#include "ops/quantized/coding.h"

namespace parton::ops {

/// The code at the end of a range. MXNet's operators differ on it: most of its oneDNN ones count
/// half a step more than the type has.
constexpr float last_code(DType dtype) {
  return dtype == DType::int32 ? 0x1p31F : dtype == DType::uint8 ? UINT8_MAX : INT8_MAX;
}
constexpr float last_code_and_half(DType dtype) { return last_code(dtype) + 0.5F; }

/// The codes for each unit, if `last` stands for `magnitude`. It is finite for an empty range too.
float codes_per_unit(float last, float magnitude);
Tensor codes_per_unit(float last, const Tensor& magnitude);

/// The larger size of two bounds. It has rank 0 if there is one pair.
Tensor magnitude_of(const Tensor& min, const Tensor& max);

/// Codes with their range.
struct Ranged {
  /// From one input, and the pair that starts at another.
  Ranged(const Tensors& inputs, int index, int range)
      : codes(inputs[index]), magnitude(magnitude_of(inputs[range], inputs[range + 1])) {}

  Tensor factor() const { return codes_per_unit(last_code_and_half(codes.dtype()), magnitude); }
  Tensor floats() const;

  Tensor codes;
  Tensor magnitude;
};

/// The nearest integers of `dtype`, or its limits. Bytes are rounded by core.quantize.
Tensor rounded_to(DType dtype, const Tensor& x, float factor = 1);
/// int8 as uint8 around 128, and uint8 as it is.
Tensor as_unsigned(const Tensor& codes);
constexpr Index zero_point_of(DType dtype) { return dtype == DType::int8 ? 128 : 0; }

/// An operator's three outputs.
TensorSpecs with_range(const TensorSpec& codes);
Tensors with_range(const Tensor& codes, const Tensor& min, const Tensor& max);
/// For int32 sums of the products of two kinds of codes, whose ranges end at those last codes.
Tensors with_range_of_products(const Tensor& sums, const Tensor& magnitude_a, float last_a,
                               const Tensor& magnitude_b, float last_b);

/// Returns the input's type, which must be int8 or uint8.
DType require_bytes(const ShapeInputs& inputs, int index);
/// Requires the inputs from `first` on to be bounds.
void expect_ranges(ShapeInputs& inputs, int first);

/// The range of a result, if a calibration has fixed it.
struct CalibratedRange {
  std::optional<float> min;
  std::optional<float> max;

  void declare(Fields& fields);
  bool is_set() const { return min && max; }
  float magnitude() const { return std::max(std::abs(min.value_or(0)), std::abs(max.value_or(0))); }
  Tensor lower_bound() const;
  Tensor upper_bound() const;
  /// The type that an `out_type` of "auto", "int8" or "uint8" means.
  DType type_for(std::string_view out_type) const;
};

using MxnetQuantized = WithoutGradient<LoweredOperator>;

/// An operator on codes that has the attributes and the shapes of one on floats.
class QuantizedForm : public MxnetQuantized {
 protected:
  /// `own_keys` are the attributes that the operator on floats does not get.
  explicit QuantizedForm(std::string_view float_op, std::vector<std::string> own_keys = {})
      : float_op_(float_op), own_keys_(std::move(own_keys)) {}

  void fields(Fields& fields) override;
  void configure(const Options& attrs) override;

  const Operator& of_floats() const { return *of_floats_; }
  /// Runs its shape rule on the first inputs, whatever their types.
  TensorSpecs infer_as_floats(ShapeInputs& inputs) const;

 private:
  std::string_view float_op_;
  std::vector<std::string> own_keys_;
  std::shared_ptr<const Operator> of_floats_;
  std::vector<Options::Entry> float_attrs_;
};

}  // namespace parton::ops
