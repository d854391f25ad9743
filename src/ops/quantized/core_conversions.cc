// The core operators that turn floats into codes, and back.
#include "ops/core/core.h"
#include "ops/quantized/coding.h"

namespace parton::ops {
namespace {

struct CoreAffine : WithoutGradient<Operator>, AffineCoding {
  void fields(Fields& fields) final { declare(fields); }

  void configure(const Options& attrs) final {
    Operator::configure(attrs);
    validate();
  }

  static TensorSpecs converting(const TensorSpec& x, DType from, DType to) {
    require(x.dtype == from, "expected {}, got {}; cast it first", from, x.dtype);
    return {{x.shape, to}};
  }

  template <class From, class To, class Function>
  static void transform(const KernelArgs& args, Function function) {
    const From* const x = args.inputs[0].as<From>();
    To* const y = args.outputs[0].as<To>();
    for_ranges(args.outputs[0].size(), 1, args.num_threads, [=](Index first, Index last) {
      std::transform(x + first, x + last, y + first, function);
    });
  }
};

struct CoreQuantize final : CoreAffine {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return converting(inputs[0], DType::float32, DType::uint8);
  }

  void compute(const KernelArgs& args) const override {
    const float inverse = 1.0F / scale;
    const auto zero = static_cast<float>(zero_point);
    transform<float, std::uint8_t>(args, [=](float x) {
      constexpr float whole = 0x1.8p23F;  // Adding it rounds a float to a whole number.
      const float within = std::min(std::max(-zero, x * inverse), UINT8_MAX - zero);
      return static_cast<std::uint8_t>(within + whole - whole + zero);
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto zero = static_cast<double>(zero_point);
    const Tensor scaled = core::apply("multiply", args.inputs[0], 1.0F / scale);
    const Tensor lowest = core::scalar(-zero, DType::float32);
    const Tensor highest = core::scalar(UINT8_MAX - zero, DType::float32);
    const Tensor above = core::select(core::apply("less", {lowest, scaled}), scaled, lowest);
    const Tensor codes =
        nearest_even(core::select(core::apply("less", {above, highest}), above, highest));
    return {core::cast(core::apply("add", codes, zero), DType::uint8)};
  }
};

struct CoreDequantize final : CoreAffine {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return converting(inputs[0], DType::uint8, DType::float32);
  }

  void compute(const KernelArgs& args) const override {
    transform<std::uint8_t, float>(args,
                                   [step = scale, zero = static_cast<int>(zero_point)](int code) {
                                     return static_cast<float>(code - zero) * step;
                                   });
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::apply("multiply", centered(args.inputs[0], zero_point), scale)};
  }
};

void register_core_conversions() {
  register_operator<CoreQuantize>({"core.quantize", {"x"}, OpKind::elementwise});
  register_operator<CoreDequantize>({"core.dequantize", {"q"}, OpKind::elementwise});
}

const Family core_conversions_family(register_core_conversions);

}  // namespace
}  // namespace parton::ops
