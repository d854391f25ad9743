#include "ops/quantized/coding.h"

#include <limits>

#include "ops/core/core.h"

namespace parton::ops {
namespace {

constexpr Index largest_weight_group = 1024;
constexpr Index num_levels = 16;

// One look-up for each byte gives both of its weights.
Tensor unpacked_levels(const Tensor& bytes, const Tensor& levels, Index depth) {
  const Tensor values = core::cast(levels, DType::float32);
  const auto half = [&](const Shape& along) {
    return core::broadcast(core::reshape(values, along), {num_levels, num_levels, 1});
  };
  const Tensor pairs = core::concatenate({half({1, num_levels, 1}), half({num_levels, 1, 1})}, 2);
  const Tensor table = core::reshape(pairs, {num_levels * num_levels, 2});
  return from_groups(core::gather(table, core::cast(bytes, DType::int64), 0), depth);
}

}  // namespace

void require_zero_point(Index zero_point) {
  require(zero_point >= 0 && zero_point <= UINT8_MAX,
          "'zero_point' is {}, but must be from 0 to 255", zero_point);
}

void require_exact_sum(Index terms) {
  require(terms <= most_exact_terms, "each sum has {} terms, but 32 bits hold at most {}", terms,
          most_exact_terms);
}

void require_activations(DType dtype, Index zero_point, Index group_size) {
  require(dtype == DType::uint8 || dtype == DType::float32,
          "expected uint8 or float32, got {}; cast it first", dtype);
  require(dtype == DType::uint8 || zero_point == 0,
          "'zero_point' is {}, but must be 0 for an input of float32", zero_point);
  require(dtype == DType::float32 || group_size == 0,
          "weights in groups need an input of float32, not uint8");
}

void AffineCoding::declare(Fields& fields) {
  fields.required("scale", scale);
  fields.required("zero_point", zero_point);
}

bool AffineCoding::is_scale(float scale) {
  return scale > 0 && std::isnormal(scale) && std::isnormal(1.0F / scale);
}

void AffineCoding::validate() const {
  require(is_scale(scale), "'scale' is {}, but must be from 2^-126 to 2^126", scale);
  require_zero_point(zero_point);
}

void WeightCoding::validate() const {
  require(bits == 8 || bits == 4, "'bits' is {}, but must be 8 or 4", bits);
  require(group_size >= 0 && group_size <= largest_weight_group && group_size % 8 == 0,
          "'group_size' is {}, but must be 0 or a multiple of 8 up to {}", group_size,
          largest_weight_group);
  require(bits == 8 || group_size > 0, "weights of 4 bits need a 'group_size'");
}

Index WeightCoding::expect(ShapeInputs& inputs, Index depth) const {
  require(depth > 0, "each row of the weights must have at least one element");
  require(inputs[1].shape.rank() == 2, "the weights are {}, but must be a matrix", inputs[1].shape);
  const Index rows = inputs[1].shape[0];
  inputs.expect(1, bits == 4 ? TensorSpec{{rows, ceil_div(depth, 2)}, DType::uint8}
                             : TensorSpec{{rows, depth}, DType::int8});
  inputs.expect(2, group_size > 0 ? TensorSpec{{rows, ceil_div(depth, group_size)}, DType::bfloat16}
                                  : TensorSpec{{rows}, DType::float32});
  if (bits == 4) inputs.expect(3, {{num_levels}, DType::int8});
  return rows;
}

Index WeightCoding::expect_product(ShapeInputs& inputs, Index depth, Index zero_point) const {
  require_activations(inputs.dtype(0), zero_point, group_size);
  if (group_size == 0) require_exact_sum(depth);
  return expect(inputs, depth);
}

Tensor WeightCoding::decoded(const Tensors& inputs, Index depth) const {
  const Tensor codes = bits == 4 ? unpacked_levels(inputs[1], inputs[3], depth)
                                 : core::cast(inputs[1], DType::float32);
  const Tensor groups = in_groups(codes, group_size > 0 ? group_size : depth);
  const Tensor scales = core::reshape(core::cast(inputs[2], DType::float32),
                                      {groups.shape()[0], groups.shape()[1], 1});
  return from_groups(core::apply("multiply", {groups, scales}), depth);
}

RunTimeScale::RunTimeScale(const Tensor& lines) {
  const Tensor largest =
      core::reduce("max", core::apply("abs", {lines}), {lines.shape().rank() - 1});
  const Tensor zero = core::scalar(0, DType::float32);
  const Tensor is_tiny = core::apply("less", largest, least_rounded_magnitude);
  const Tensor is_finite = core::apply("less_equal", largest, std::numeric_limits<float>::max());
  const Tensor factors = core::select(is_tiny, zero, core::apply("divide", largest_code, largest));
  scaled = core::apply("multiply", {lines, factors});
  steps = core::select(is_finite,
                       core::select(is_tiny, zero, core::apply("divide", largest, largest_code)),
                       core::scalar(std::numeric_limits<double>::quiet_NaN(), DType::float32));
}

// Every step is exact, so a backend cannot change the result by fusing or reordering them.
Tensor nearest_even(const Tensor& x) {
  const Tensor even =
      core::apply("multiply", core::apply("floor", {core::apply("multiply", x, 0.5)}), 2);
  const auto above = [&](double amount) { return core::apply("add", even, amount); };
  return core::select(core::apply("less_equal", {x, above(0.5)}), even,
                      core::select(core::apply("less", {x, above(1.5)}), above(1), above(2)));
}

Tensor centered(const Tensor& codes, Index zero_point) {
  const Tensor values = core::cast(codes, DType::float32);
  return zero_point == 0 ? values
                         : core::apply("subtract", values, static_cast<double>(zero_point));
}

Tensor in_groups(const Tensor& matrix, Index group_size) {
  const Index depth = matrix.shape()[1];
  const Index width = std::min(group_size, depth);
  const Index count = ceil_div(depth, width);
  const Tensor padded = count * width == depth
                            ? matrix
                            : core::pad(matrix, core::scalar(0, matrix.dtype()), {0, 0},
                                        {0, count * width - depth}, {0, 0});
  return core::reshape(padded, {matrix.shape()[0], count, width});
}

Tensor from_groups(const Tensor& groups, Index depth) {
  const Shape shape = groups.shape();
  return core::narrow(core::reshape(groups, {shape[0], shape[1] * shape[2]}), 1, 0, depth);
}

}  // namespace parton::ops
