// The quantized operators.
#include <limits>

#include "formats/onnx/export/spelling.h"

namespace parton::onnx::exporting {
namespace {

Term zero_point_of(const Site& site) {
  return site.draft.number(site.get<double>("zero_point"), DType::uint8);
}

Spelling affine_conversion(const std::string& core, const char* name, DType result) {
  return {"core." + core, [=](const Site& site) {
            const Term scale = site.draft.number(site.get<double>("scale"), DType::float32);
            return Terms{op_giving(result, name, {site[0], scale, zero_point_of(site)})};
          }};
}

// Few runtimes have ConvInteger for signed filters, but all take this form.
Terms write_quantized_convolution(const Site& site) {
  constexpr DType real = DType::float32;
  const Term x = op_giving(real, "DequantizeLinear",
                           {site[0], site.draft.number(1, real), zero_point_of(site)});
  const Term filters =
      op_giving(real, "DequantizeLinear", {site[1], site[2]}, {{"axis", Index{0}}});
  return {op("Conv", {x, filters}, convolution_attributes(site, site[1].shape))};
}

Term integer_product(Term codes, const Site& site, Term zero_point = {}) {
  return op_giving(DType::int32, "MatMulInteger", {codes, transposed(site[1], {1, 0}), zero_point});
}

// Each row has a zero point of its own, which runtimes do not take. Its share is subtracted after.
Term product_of_rounded_rows(const Site& site) {
  const Term x = site[0];
  const Term zero = like(x, 0);
  const Term most = like(x, std::numeric_limits<std::uint8_t>::max());
  const Term above = op("Max", {reduced("ReduceMax", x, {-1}), zero});
  const Term below = op("Max", {op("Neg", {reduced("ReduceMin", x, {-1})}), zero});
  const Term step = op("Add", {above / most, below / most});
  const Term is_tiny = holds("Less", {step, like(x, std::numeric_limits<float>::min())});
  const Term factor = choose(is_tiny, zero, op("Reciprocal", {step}));
  const Term zero_point = op("Round", {below * factor});
  const Term codes = op("Min", {op("Round", {x * factor}) + zero_point, most});
  const Term sums = integer_product(as_type(codes, DType::uint8), site);
  const Term ones = expanded(site.draft.number(1, DType::uint8), {1, site[0].shape.back()});
  const Term share = op("Mul", {as_type(zero_point, DType::int32), integer_product(ones, site)});
  const Term scaled = as_type(sums - share, x.dtype) * site[2];
  const Term nan_if_not_finite = reduced("ReduceSum", x - x, {-1});
  return scaled * (choose(is_tiny, zero, step) + nan_if_not_finite);
}

Terms write_quantized_matmul(const Site& site) {
  if (site[0].dtype != DType::uint8) return {product_of_rounded_rows(site)};
  return {as_type(integer_product(site[0], site, zero_point_of(site)), DType::float32) * site[2]};
}

Terms write_dynamic_quantization(const Site& site) {
  Terms results = site.draft.add("DynamicQuantizeLinear", {site[0]},
                                 {DType::uint8, DType::float32, DType::uint8});
  results.resize(site.node().num_outputs());
  return results;
}

}  // namespace

Spellings quantized_spellings() {
  return {
      affine_conversion("quantize", "QuantizeLinear", DType::uint8),
      affine_conversion("dequantize", "DequantizeLinear", DType::float32),
      {"onnx.DynamicQuantizeLinear", write_dynamic_quantization,
       [](const Node& node) { return node.input_specs()[0].dtype == DType::float32; }},
      {"core.quantized_convolution", write_quantized_convolution},
      {"core.quantized_matmul", write_quantized_matmul,
       [](const Node& node) { return node.attrs().get<Index>("group_size") == 0; }},
  };
}

}  // namespace parton::onnx::exporting
