// Generators for core quantization and the quantized matrix product.
#include <cmath>

#include "testing/generators/core_table.h"
#include "testing/generators/operands.h"

namespace parton::testing::core_cases {
namespace {

// Scales that are powers of 2 meet ties, and the others meet saturation.
Terms recode(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(
      op, {x}, {{"scale", b.pick({1.0F, 2.0F, 0.013F})}, {"zero_point", b.pick({0, 3, 128, 255})}});
}

// Activations whose quantized codes are far from a rounding tie, so that a division that is off in
// its last bit cannot change a code. They are odd multiples of one unit. Without groups, the scale
// comes from the range of the row, which stays an odd multiple because the negative values are
// doubled.
Term safely_rounded(CaseBuilder& b, const Shape& shape, bool has_groups) {
  std::vector<float> values = b.draw(shape, -8, 8).to_vector();
  const float unit = b.pick({0.01F, 0.125F, 3.0F});
  for (float& value : values)
    value = (2 * std::floor(value) + 1) * (value < 0 && !has_groups ? 2 : 1) * unit;
  return b.input(Tensor::from(values, shape));
}

Terms quantized_matmul(CaseBuilder& b, Op op, const Term& x, int bits, bool has_groups) {
  const std::int64_t depth = x.shape()[-1];
  const std::int64_t width = extent_beside(b, x);
  const std::int64_t group_size = has_groups ? b.pick({8, 16, 24, 32, 32, 64}) : 0;
  const bool is_coded = x.dtype() == DType::uint8;
  Terms inputs{is_coded ? x : safely_rounded(b, x.shape(), has_groups),
               bits == 4 ? codes(b, {width, (depth + 1) / 2}, DType::uint8)
                         : codes(b, {width, depth}, DType::int8),
               has_groups
                   ? scales(b, {width, (depth + group_size - 1) / group_size}, DType::bfloat16)
                   : scales(b, {width}, DType::float32)};
  if (bits == 4) inputs.push_back(codes(b, {16}, DType::int8));
  return b.apply_all(op, inputs,
                     {{"zero_point", is_coded ? b.pick({0, 3, 128, 255}) : 0},
                      {"group_size", group_size},
                      {"bits", bits}});
}

}  // namespace

// No random graph has these, since a difference in the last bit can move a code by a whole step.
void Table::add_quantized() {
  const auto product = [](int bits, bool has_groups) {
    const auto make = [=](CaseBuilder& b, Op op, const Term& x) {
      return quantized_matmul(b, op, x, bits, has_groups);
    };
    return generator(make, 2, 0);
  };
  add({"quantize"}, {generator(recode, 0, 0), {float32}, exact, joined(special, {1.5, -2.5, 3})});
  add({"dequantize"}, {generator(recode, 0, 0), {uint8}, exact, special});
  add({"quantized_matmul"}, {product(8, false), {uint8, float32}, sums});
  add({"quantized_matmul"}, {product(8, true), {float32}, sums, {}, -2, 2, "-in-groups"});
  add({"quantized_matmul"}, {product(4, true), {float32}, sums, {}, -2, 2, "-4-bits"});
}

}  // namespace parton::testing::core_cases
