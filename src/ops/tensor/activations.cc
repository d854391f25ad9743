// Functions of one element that have attributes.
#include <numbers>

#include <parton/lowering.h>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/tensor/unary.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::ops {
namespace {

constexpr double selu_scale = 1.0507009873554804934;
constexpr double selu_alpha = 1.6732632423543772848;
constexpr double gelu_scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

struct Activation final : Operator {
  std::string act_type;

  void fields(Fields& fields) override {
    fields.choice("act_type", act_type,
                  {"relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }
  void compute(const KernelArgs& args) const override { unary_function(act_type).kernel(args); }

  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] * unary_function(act_type).slope(args.inputs[0], args.outputs[0])};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {unary_lowering(act_type)(args.inputs[0])};
  }
};

struct LeakyRelu final : RealOperator<LeakyRelu> {
  std::string act_type = "leaky";
  float slope = 0.25F;
  float lower_bound = 0.125F;
  float upper_bound = 0.334F;

  void fields(Fields& fields) override {
    fields.choice("act_type", act_type,
                  {"leaky", "prelu", "rrelu", "elu", "selu", "gelu", "gelu_erf", "gelu_tanh"});
    fields.optional("slope", slope);
    if (act_type != "rrelu") return fields.hints({"lower_bound", "upper_bound"});
    fields.optional("lower_bound", lower_bound);
    fields.optional("upper_bound", upper_bound);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    if (act_type == "gelu_erf") act_type = "gelu";  // MXNet 2.0's name for it.
  }

  // The second output of rrelu is the slope that each element had.
  int num_outputs() const override { return act_type == "rrelu" ? 2 : 1; }

  Behavior behavior(bool training) const override {
    return {.random = training && act_type == "rrelu" && lower_bound != upper_bound};
  }

  std::optional<Options> attrs_for_fixed_mode(bool training) const override {
    if (training || act_type != "rrelu") return std::nullopt;
    const float middle = (lower_bound + upper_bound) / 2;
    return Options{{"lower_bound", middle}, {"upper_bound", middle}};
  }

  int num_inputs() const override { return act_type == "prelu" ? 2 : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    if (act_type == "prelu") {
      const bool one_slope = inputs.is_known(1) && inputs[1].shape == Shape{1};
      inputs.expect(1, {{one_slope ? 1 : x.shape[channel_axis(x.shape)]}, x.dtype});
    }
    TensorSpecs outputs(num_outputs(), x);
    return outputs;
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const T a = slope;
    if (act_type == "prelu") return run_prelu<T>(args);
    if (act_type == "rrelu") return run_rrelu<T>(args);
    if (act_type == "leaky") return map_elements<T>(args, [a](T x) { return x > 0 ? x : a * x; });
    if (act_type == "elu") {
      return map_elements<T>(args, [a](T x) { return x > 0 ? x : a * std::expm1(x); });
    }
    if (act_type == "selu") {
      return map_elements<T>(
          args, [](T x) { return selu_scale * (x > 0 ? x : selu_alpha * std::expm1(x)); });
    }
    if (act_type == "gelu_tanh") {
      return map_elements<T>(args, [](T x) {
        return x / 2 * (1 + std::tanh(gelu_scale * x * (1 + gelu_cubic * x * x)));
      });
    }
    map_elements<T>(args, [](T x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<T>)); });
  }

  template <class T>
  void run_rrelu(const KernelArgs& args) const {
    const T* const x = args.inputs[0].as<T>();
    for_ranges(args.inputs[0].size(), 4, args.num_threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        const double share = args.training ? random_fraction(args.random_key, i) : 0.5;
        const T a = x[i] > 0 ? 1 : lower_bound + (upper_bound - lower_bound) * share;
        args.outputs[0].as<T>()[i] = a * x[i];
        args.outputs[1].as<T>()[i] = a;
      }
    });
  }

  static int channel_axis(const Shape& shape) { return shape.rank() > 1 ? 1 : 0; }

  // The shape in which prelu's slopes broadcast against its data.
  static Shape spread_slopes(const Tensors& inputs) {
    const Shape x = inputs[0].shape();
    return inputs[1].shape()[0] == 1 ? Shape::filled(std::min(x.rank(), 1), 1)
                                     : along(x, channel_axis(x));
  }

  template <class T>
  static void run_prelu(const KernelArgs& args) {
    const AxisSplit split(args.inputs[0].shape(), channel_axis(args.inputs[0].shape()));
    const Index slopes = args.inputs[1].size();
    const T* const x = args.inputs[0].as<T>();
    T* const y = args.outputs[0].as<T>();
    for_ranges(split.outer * split.extent, split.inner, args.num_threads,
               [&](Index first, Index last) {
                 for (Index plane = first; plane < last; ++plane) {
                   const T a = args.inputs[1].as<T>()[plane % slopes];
                   for (Index i = plane * split.inner; i < (plane + 1) * split.inner; ++i) {
                     y[i] = x[i] > 0 ? x[i] : a * x[i];
                   }
                 }
               });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    if (act_type == "gelu") return {dy * call("_gelu_slope", {x})};
    if (act_type == "gelu_tanh") {
      const Tensor gate = tanh(x * (square(x) * gelu_cubic + 1) * gelu_scale);
      const Tensor inner_slope = (square(x) * (3 * gelu_cubic) + 1) * gelu_scale;
      return {dy * (gate + 1 + x * (1 - square(gate)) * inner_slope) / 2};
    }
    if (act_type == "rrelu") return {dy * stop_gradient(args.outputs[1])};
    const Tensor above = x > 0;
    const Tensor below = 1 - above;
    if (act_type == "leaky") return {dy * (above + below * slope)};
    if (act_type == "elu") return {dy * (above + below * (args.outputs[0] + slope))};
    if (act_type == "selu") {
      return {dy * (above * selu_scale + below * (args.outputs[0] + selu_scale * selu_alpha))};
    }
    const Shape spread = spread_slopes(args.inputs);
    return {dy * (above + below * as_shape(args.inputs[1], spread)),
            as_shape(sum_to(dy * below * x, spread), args.inputs[1].shape())};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    if (act_type == "gelu") return {core::apply("gelu", {x})};
    if (act_type == "gelu_tanh") {
      return {x * 0.5 * (tanh(x * gelu_scale * (square(x) * gelu_cubic + 1)) + 1)};
    }
    const auto by_sign = [&](In above, In below) {
      return core::select(core::apply("less", 0, x), above, below);
    };
    if (act_type == "leaky") return {by_sign(x, core::apply("multiply", x, slope))};
    if (act_type == "elu") return {by_sign(x, expm1(x) * slope)};
    if (act_type == "selu") return {by_sign(x, expm1(x) * selu_alpha) * selu_scale};
    if (act_type == "prelu") {
      const Tensor slopes = core::reshape(args.inputs[1], spread_slopes(args.inputs));
      return {by_sign(x, core::apply("multiply", {x, slopes}))};
    }
    const Tensor share = behavior(args.training).random
                             ? core::random_fractions(args.random_key, x.shape(), x.dtype())
                             : core::scalar(0.5, x.dtype());
    const Tensor slopes =
        by_sign(core::scalar(1, x.dtype()), share * (upper_bound - lower_bound) + lower_bound);
    return {x * slopes, slopes};
  }
};

struct Clip final : Operator {
  float a_min = 0;
  float a_max = 0;

  void fields(Fields& fields) override {
    fields.required("a_min", a_min);
    fields.required("a_max", a_max);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_number(inputs[0])}; }

  void compute(const KernelArgs& args) const override {
    dispatch_number(args.inputs[0].spec.dtype, [&]<class T>() {
      using Wide = std::conditional_t<std::is_same_v<T, float>, float, double>;
      map_elements<T>(args, [low = Wide{a_min}, high = Wide{a_max}](T x) {
        const auto wide = static_cast<Wide>(x);
        return wide > high ? convert<T>(high) : wide < low ? convert<T>(low) : x;
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] * (args.inputs[0] >= a_min) * (args.inputs[0] <= a_max)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const auto [lowest, highest] = dispatch_number(x.dtype(), []<class T>() {
      using Limits = std::numeric_limits<T>;
      return Limits::has_infinity ? std::pair(-HUGE_VAL, HUGE_VAL)
                                  : std::pair<double, double>(Limits::lowest(), Limits::max());
    });
    const double low = std::max<double>(a_min, lowest);
    const double high = std::min<double>(a_max, highest);
    if (low <= high) return {core::clamp(x, low, high)};
    // The bounds cross, or are NaN, or leave the type no value.
    const Tensor wide = is_floating(x.dtype()) ? x : core::cast(x, DType::float64);
    const Tensor raised =
        core::select(core::apply("less", wide, a_min), core::scalar(a_min, x.dtype()), x);
    return {core::select(core::apply("less", a_max, wide), core::scalar(a_max, x.dtype()), raised)};
  }
};

// An operator whose `Derived::function<T>(shape)` is applied to each real element.
template <class Derived>
struct Mapping : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  void compute(const KernelArgs& args) const final {
    dispatch_real(args.inputs[0].spec.dtype, [&]<class T>() {
      map_elements<T>(
          args, static_cast<const Derived*>(this)->template function<T>(args.inputs[0].shape()));
    });
  }
};

struct HardSigmoid final : Mapping<HardSigmoid> {
  float alpha = 0.2F;
  float beta = 0.5F;

  void fields(Fields& fields) override {
    fields.optional("alpha", alpha);
    fields.optional("beta", beta);
  }

  template <class T>
  auto function(const Shape& /*shape*/) const {
    return [a = alpha, b = beta](T x) { return std::clamp<T>(a * x + b, 0, 1); };
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] * (args.outputs[0] > 0) * (args.outputs[0] < 1) * alpha};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::clamp(args.inputs[0] * alpha + beta, 0, 1)};
  }
};

struct SmoothL1 final : Mapping<SmoothL1> {
  double sigma = 1;

  void fields(Fields& fields) override {
    fields.optional("scalar", sigma);
    fields.hints({"is_int"});
  }

  template <class T>
  auto function(const Shape& /*shape*/) const {
    return [s = static_cast<T>(sigma * sigma)](T x) {
      return std::abs(x) * s > 1 ? std::abs(x) - 1 / (2 * s) : x * x * s / 2;
    };
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] * clip(args.inputs[0] * (sigma * sigma), -1, 1)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor size = abs(args.inputs[0]);
    const double s = sigma * sigma;
    return {core::select(core::apply("less", 1, size * s), size - 0.5 / s, square(size) * (s / 2))};
  }
};

struct DivSqrtDim final : Mapping<DivSqrtDim> {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs[0].shape.rank() > 0, "the input needs at least one axis");
    return Mapping::infer(inputs);
  }

  template <class T>
  static auto function(const Shape& shape) {
    return [root = static_cast<T>(std::sqrt(shape[-1]))](T x) { return x / root; };
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] / std::sqrt(args.inputs[0].shape()[-1])};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::apply("divide", args.inputs[0], std::sqrt(args.inputs[0].shape()[-1]))};
  }
};

struct Around final : Mapping<Around> {
  int decimals = 0;

  void fields(Fields& fields) override { fields.optional("decimals", decimals); }

  template <class T>
  auto function(const Shape& /*shape*/) const {
    return [scale = static_cast<T>(std::pow(10, decimals))](T x) {
      return std::nearbyint(x * scale) / scale;
    };
  }

  Tensors gradient(const GradientArgs& /*args*/) const override { return {}; }

  // Halves go to the even neighbour.
  Tensors lower(const LoweringArgs& args) const override {
    const double scale = std::pow(10, decimals);
    const Tensor x = args.inputs[0] * scale;
    const Tensor below = floor(x);
    const Tensor is_odd = core::cast(core::apply("remainder", below, 2), DType::boolean);
    const Tensor rises = core::select(core::apply("equal", x - below, 0.5), is_odd,
                                      core::apply("less", 0.5, x - below));
    return {core::select(rises, below + 1, below) / scale};
  }
};

// The derivative of the exact GELU. Backward graphs use its non-core name.
struct GeluSlope final : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  void compute(const KernelArgs& args) const override {
    dispatch_real(args.inputs[0].spec.dtype, [&]<class T>() {
      map_elements<T>(args, [](T x) {
        constexpr T root2 = std::numbers::sqrt2_v<T>;
        return std::erfc(-x / root2) / 2 +
               x * std::exp(x * x / -2) * (std::numbers::inv_sqrtpi_v<T> / root2);
      });
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    if (!is_core_operator(schema().name)) return {core::apply("gelu_slope", {x})};
    const Tensor density = exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    // Below -4, 1 + erf cancels, so the normal tail comes from Laplace's continued fraction.
    const Tensor t = maximum(-x, 4);
    Tensor fraction = t;
    for (int k = 8; k > 0; --k) fraction = t + k / fraction;
    return {where(x < -4, density / fraction, (erf(x / std::numbers::sqrt2) + 1) / 2) +
            x * density};
  }
};

void register_activations() {
  for (const char* name : {"_gelu_slope", "core.gelu_slope"}) {
    register_operator<GeluSlope>({name, {"x"}, OpKind::elementwise});
  }
  constexpr OpKind elementwise = OpKind::elementwise;
  register_operator<Activation>({"Activation", {"data"}, elementwise, {"_npx_activation"}});
  register_operator<LeakyRelu>({"LeakyReLU", {"data", "gamma"}, elementwise, {"_npx_leaky_relu"}});
  register_operator<Clip>({"clip", {"data"}, elementwise, {"_npi_clip"}});
  register_operator<HardSigmoid>({"hard_sigmoid", {"data"}, elementwise});
  register_operator<SmoothL1>({"smooth_l1", {"data"}, elementwise, {"_npx_smooth_l1"}});
  register_operator<DivSqrtDim>({"_contrib_div_sqrt_dim", {"data"}});
  register_operator<Around>({"_npi_around", {"x"}, elementwise});
}

const Family activations_family(register_activations);

}  // namespace
}  // namespace parton::ops
