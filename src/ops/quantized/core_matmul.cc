// core.quantized_matmul. Its kernel multiplies 16-bit integers, which every processor's vectors
// can.
#include <array>
#include <cstring>
#include <limits>
#include <numeric>

#include "ops/blas.h"
#include "ops/core/core.h"
#include "ops/quantized/coding.h"
#include "ops/shapes.h"

namespace parton::ops {
namespace {

using WideCode = std::int16_t;

// Returns the step.
float round_to_codes(std::span<const float> x, WideCode* codes) {
  float largest = 0;
  bool is_finite = true;
  for (const float value : x) {
    largest = std::max(largest, std::abs(value));
    is_finite &= std::isfinite(value);
  }
  if (!is_finite || largest < least_rounded_magnitude) {
    std::fill_n(codes, x.size(), 0);
    return is_finite ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  const float factor = largest_code / largest;
  for (const float value : x) *codes++ = static_cast<WideCode>(std::lrint(value * factor));
  return largest / largest_code;
}

// The same for codes that span the values and 0, less their zero point.
float round_to_span(std::span<const float> x, WideCode* codes) {
  float above = 0;
  float below = 0;
  for (const float value : x) {
    above = std::isnan(value) ? INFINITY : std::max(above, value);
    below = std::max(below, -value);
  }
  const float step = above / UINT8_MAX + below / UINT8_MAX;
  if (!std::isnormal(step)) {
    std::fill_n(codes, x.size(), 0);
    return std::isfinite(step) ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  const float factor = 1 / step;
  const long zero_point = std::lrint(below * factor);
  for (const float value : x) {
    *codes++ = static_cast<WideCode>(std::min(std::lrint(value * factor), UINT8_MAX - zero_point));
  }
  return step;
}

float exact_dot(const WideCode* a, const WideCode* b, Index count) {
  std::int32_t sum = 0;
  for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
  return static_cast<float>(sum);
}

// One call of the kernel. Its scratch holds the steps of the input's groups, and then their codes.
class QuantizedProduct {
 public:
  QuantizedProduct(const KernelArgs& args, const WeightCoding& coding)
      : args_(args),
        coding_(coding),
        size_(size_of_product(args.inputs[0].shape(), args.inputs[1].shape())),
        groups_(count_groups(size_, coding)),
        steps_(reinterpret_cast<float*>(args.scratch)),
        codes_(reinterpret_cast<WideCode*>(steps_ + size_.rows * groups_)) {
    for (std::size_t byte = 0; coding.bits == 4 && byte < pairs_.size(); ++byte) {
      const auto* const levels = args.inputs[3].as<std::int8_t>();
      pairs_[byte] = {levels[byte % 16], levels[byte / 16]};
    }
  }

  static ProductSize size_of_product(const Shape& x, const Shape& weights) {
    return {x.num_elements() / x[-1], weights[0], x[-1]};
  }

  static std::size_t scratch_bytes(const ProductSize& size, const WeightCoding& coding) {
    return TensorSpec{{size.rows, count_groups(size, coding)}, DType::float32}.num_bytes() +
           size.rows * size.depth * sizeof(WideCode);
  }

  void run(Index zero_point) const {
    for_ranges(size_.rows, size_.depth, args_.num_threads, [&](Index first, Index last) {
      for (Index row = first; row < last; ++row) encode_row(row, zero_point);
    });
    for_tiles(1, size_, args_.num_threads,
              [&](const Tile& tile, int /*worker*/) { multiply_tile(tile); });
  }

 private:
  static Index count_groups(const ProductSize& size, const WeightCoding& coding) {
    return coding.group_size > 0 ? ceil_div(size.depth, coding.group_size) : 1;
  }

  Index group_length(Index group) const {
    return group + 1 < groups_ ? coding_.group_size : size_.depth - group * coding_.group_size;
  }

  void encode_row(Index row, Index zero_point) const {
    const TensorView& x = args_.inputs[0];
    const Index start = row * size_.depth;
    if (x.spec.dtype == DType::uint8) {
      const std::uint8_t* const given = x.as<std::uint8_t>() + start;
      std::transform(given, given + size_.depth, codes_ + start,
                     [=](std::uint8_t code) { return static_cast<WideCode>(code - zero_point); });
      steps_[row] = 1;
      return;
    }
    for (Index group = 0; group < groups_; ++group) {
      const Index first = start + group * coding_.group_size;
      steps_[row * groups_ + group] = (coding_.group_size > 0 ? round_to_codes : round_to_span)(
          std::span(x.as<float>() + first, group_length(group)), codes_ + first);
    }
  }

  // With 4 bits and an odd depth, it writes one code more.
  void widen_weights(Index column, WideCode* weights) const {
    const TensorView& matrix = args_.inputs[1];
    const Index bytes = matrix.shape()[1];
    if (coding_.bits == 8) {
      std::copy_n(matrix.as<std::int8_t>() + column * bytes, bytes, weights);
      return;
    }
    const std::uint8_t* const packed = matrix.as<std::uint8_t>() + column * bytes;
    for (Index i = 0; i < bytes; ++i) {
      std::memcpy(weights + 2 * i, pairs_[packed[i]].data(), 2 * sizeof(WideCode));
    }
  }

  void multiply_tile(const Tile& tile) const {
    const TensorView& all_scales = args_.inputs[2];
    std::vector<WideCode> weights(size_.depth + 1);
    std::vector<float> scales(groups_);
    std::vector<float> terms(groups_);  // Stored first, so that no product is fused with the sum.
    for (Index column = tile.column; column < tile.column + tile.size.columns; ++column) {
      widen_weights(column, weights.data());
      convert_elements(
          all_scales.as<std::byte>() + column * groups_ * size_of(all_scales.spec.dtype),
          all_scales.spec.dtype, scales.data(), DType::float32, groups_);
      for (Index row = tile.row; row < tile.row + tile.size.rows; ++row) {
        const WideCode* const codes = codes_ + row * size_.depth;
        float& y = args_.outputs[0].as<float>()[row * size_.columns + column];
        if (coding_.group_size == 0) {
          y = exact_dot(codes, weights.data(), size_.depth) * scales[0] * steps_[row];
          continue;
        }
        for (Index group = 0; group < groups_; ++group) {
          const Index first = group * coding_.group_size;
          terms[group] = exact_dot(codes + first, &weights[first], group_length(group)) *
                         (steps_[row * groups_ + group] * scales[group]);
        }
        y = std::accumulate(terms.begin(), terms.end(), 0.0F);
      }
    }
  }

  const KernelArgs& args_;
  WeightCoding coding_;
  ProductSize size_;
  Index groups_;
  float* steps_;
  WideCode* codes_;
  std::array<std::array<WideCode, 2>, 256> pairs_{};  // The two weights that each byte stands for.
};

struct CoreQuantizedMatmul final : WithoutGradient<Operator> {
  Index zero_point = 0;
  WeightCoding coding;

  void fields(Fields& fields) override {
    fields.required("zero_point", zero_point);
    fields.required("group_size", coding.group_size);
    fields.required("bits", coding.bits);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_zero_point(zero_point);
    coding.validate();
  }

  int num_inputs() const override { return 1 + coding.num_inputs(); }
  bool takes_16_bit_floats() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    require(x.shape.rank() >= 2, "the input needs at least two axes");
    return {
        {with_axis_replaced(x.shape, -1, {coding.expect_product(inputs, x.shape[-1], zero_point)}),
         DType::float32}};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return QuantizedProduct::size_of_product(inputs[0].shape, inputs[1].shape).flops();
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan /*outputs*/, int /*threads*/) const override {
    return QuantizedProduct::scratch_bytes(
        QuantizedProduct::size_of_product(inputs[0].shape, inputs[1].shape), coding);
  }

  void compute(const KernelArgs& args) const override {
    QuantizedProduct(args, coding).run(zero_point);
  }

  // Scaling both sides first takes one product, where a sum for each group would take one each.
  Tensor lowered_in_groups(const Tensor& x, const Tensors& inputs) const {
    const Index depth = x.shape()[1];
    const RunTimeScale scale(in_groups(x, coding.group_size));
    const Tensor rounded = core::apply("multiply", {nearest_even(scale.scaled), scale.steps});
    return core::matmul(from_groups(rounded, depth),
                        core::transpose(coding.decoded(inputs, depth), {1, 0}));
  }

  Tensor lowered_whole(const Tensor& x, const Tensors& inputs) const {
    const Tensor weights = core::transpose(core::cast(inputs[1], DType::float32), {1, 0});
    const auto product = [&](const Tensor& codes) {
      return core::apply("multiply", {core::matmul(codes, weights), inputs[2]});
    };
    if (x.dtype() == DType::uint8) return product(centered(x, zero_point));
    const Tensor zero = core::scalar(0, DType::float32);
    const auto extent = [&](const Tensor& side) {
      return core::apply("maximum", core::reduce("max", side, {1}), 0);
    };
    const Tensor below = extent(core::apply("negate", {x}));
    const Tensor span = core::apply("add", {core::apply("divide", extent(x), UINT8_MAX),
                                            core::apply("divide", below, UINT8_MAX)});
    const Tensor is_tiny = core::apply("less", span, std::numeric_limits<float>::min());
    const Tensor factors = core::select(is_tiny, zero, core::apply("divide", 1, span));
    const auto in_steps = [&](const Tensor& values) {
      return nearest_even(core::apply("multiply", {values, factors}));
    };
    // An infinity meets a factor of 0, and so makes its row NaN.
    const Tensor codes =
        core::apply("minimum", {in_steps(x), core::apply("subtract", UINT8_MAX, in_steps(below))});
    return core::apply("multiply", {product(codes), core::select(is_tiny, zero, span)});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const ProductSize size =
        QuantizedProduct::size_of_product(args.inputs[0].shape(), args.inputs[1].shape());
    const Tensor x = core::reshape(args.inputs[0], {size.rows, size.depth});
    return {core::reshape(
        coding.group_size > 0 ? lowered_in_groups(x, args.inputs) : lowered_whole(x, args.inputs),
        args.outputs[0].shape)};
  }
};

void register_core_quantized_matmul() {
  register_operator<CoreQuantizedMatmul>(
      {"core.quantized_matmul", {"x", "weights", "scales", "levels"}});
}

const Family core_quantized_matmul_family(register_core_quantized_matmul);

}  // namespace
}  // namespace parton::ops
