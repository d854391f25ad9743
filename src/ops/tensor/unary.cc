// Functions of one element.
#include <cmath>
#include <numbers>

#include "ops/gradients.h"

namespace parton::ops {
namespace {

// A comparison this way round keeps NaN.
constexpr auto relu_of = [](auto x) { return x <= 0 ? decltype(x){0} : x; };
constexpr auto sigmoid_of = [](auto x) { return 1 / (1 + std::exp(-x)); };
constexpr auto tanh_of = [](auto x) { return std::tanh(x); };
constexpr auto softsign_of = [](auto x) { return x / (1 + std::abs(x)); };
constexpr auto softrelu_of = [](auto x) { return x > 20 ? x : std::log1p(std::exp(x)); };

// A function's derivative, from its input and its output. Null where it is zero.
using Slope = Tensor (*)(const Tensor& x, const Tensor& y);
using In = const Tensor&;
constexpr Slope relu_slope = [](In /*x*/, In y) { return y > 0; };
constexpr Slope sigmoid_slope = [](In /*x*/, In y) { return y * (1 - y); };
constexpr Slope tanh_slope = [](In /*x*/, In y) { return 1 - square(y); };
constexpr Slope softsign_slope = [](In x, In /*y*/) { return 1 / square(abs(x) + 1); };
constexpr Slope softrelu_slope = [](In x, In /*y*/) { return sigmoid(x); };

constexpr double selu_scale = 1.0507009873554804934;
constexpr double selu_alpha = 1.6732632423543772848;

template <class T, class Function>
void map_elements(const KernelArgs& args, const Function& function) {
  const T* const x = args.inputs[0].as<T>();
  T* const y = args.outputs[0].as<T>();
  for_ranges(args.outputs[0].size(), 1, args.num_threads, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) y[i] = static_cast<T>(function(x[i]));
  });
}

enum class Domain { reals, numbers };

template <Domain domain, class Function>
struct Unary final : Operator {
  explicit Unary(Slope slope) : slope(slope) {}

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {domain == Domain::reals ? require_real(inputs[0]) : require_number(inputs[0])};
  }

  void compute(const KernelArgs& args) const override {
    const auto run = [&]<class T>() { map_elements<T>(args, Function()); };
    if constexpr (domain == Domain::reals) {
      dispatch_real(args.inputs[0].spec.dtype, run);
    } else {
      dispatch_number(args.inputs[0].spec.dtype, run);
    }
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (slope == nullptr) return {};
    return {args.output_grads[0] * slope(args.inputs[0], args.outputs[0])};
  }

  Slope slope;
};

template <Domain domain = Domain::reals, class Function>
void add_unary(std::initializer_list<const char*> names, Function /*function*/, Slope slope) {
  for (const char* name : names) {
    register_operator<Unary<domain, Function>>({name, {"data"}, OpKind::elementwise}, slope);
  }
}

struct Activation final : RealOperator<Activation> {
  std::string act_type;

  void fields(Fields& fields) override {
    fields.choice("act_type", act_type, {"relu", "sigmoid", "tanh", "softrelu", "softsign"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  template <class T>
  void run(const KernelArgs& args) const {
    if (act_type == "relu") return map_elements<T>(args, relu_of);
    if (act_type == "sigmoid") return map_elements<T>(args, sigmoid_of);
    if (act_type == "tanh") return map_elements<T>(args, tanh_of);
    if (act_type == "softrelu") return map_elements<T>(args, softrelu_of);
    map_elements<T>(args, softsign_of);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Slope slope = act_type == "relu"       ? relu_slope
                        : act_type == "sigmoid"  ? sigmoid_slope
                        : act_type == "tanh"     ? tanh_slope
                        : act_type == "softrelu" ? softrelu_slope
                                                 : softsign_slope;
    return {args.output_grads[0] * slope(args.inputs[0], args.outputs[0])};
  }
};

struct LeakyRelu final : RealOperator<LeakyRelu> {
  std::string act_type = "leaky";
  float slope = 0.25F;

  void fields(Fields& fields) override {
    fields.choice("act_type", act_type, {"leaky", "prelu", "elu", "selu", "gelu"});
    fields.optional("slope", slope);
    fields.hints({"lower_bound", "upper_bound"});  // They belong to rrelu alone.
  }

  int num_inputs() const override { return act_type == "prelu" ? 2 : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    if (act_type == "prelu") {
      const bool one_slope = inputs.is_known(1) && inputs[1].shape == Shape{1};
      inputs.expect(1, {{one_slope ? 1 : x.shape[channel_axis(x.shape)]}, x.dtype});
    }
    return {x};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const T a = slope;
    if (act_type == "prelu") return run_prelu<T>(args);
    if (act_type == "leaky") return map_elements<T>(args, [a](T x) { return x > 0 ? x : a * x; });
    if (act_type == "elu") {
      return map_elements<T>(args, [a](T x) { return x > 0 ? x : a * std::expm1(x); });
    }
    if (act_type == "selu") {
      return map_elements<T>(
          args, [](T x) { return selu_scale * (x > 0 ? x : selu_alpha * std::expm1(x)); });
    }
    map_elements<T>(args, [](T x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<T>)); });
  }

  static int channel_axis(const Shape& shape) { return shape.rank() > 1 ? 1 : 0; }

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
    if (act_type == "gelu") {
      const Tensor density =
          exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
      return {dy * ((erf(x / std::numbers::sqrt2) + 1) / 2 + x * density)};
    }
    const Tensor above = x > 0;
    const Tensor below = 1 - above;
    if (act_type == "leaky") return {dy * (above + below * slope)};
    if (act_type == "elu") return {dy * (above + below * (args.outputs[0] + slope))};
    if (act_type == "selu") {
      return {dy * (above * selu_scale + below * (args.outputs[0] + selu_scale * selu_alpha))};
    }
    const Shape slopes = args.inputs[1].shape();
    const Shape spread = slopes[0] == 1 ? slopes : along(x.shape(), channel_axis(x.shape()));
    return {dy * (above + below * as_shape(args.inputs[1], spread)),
            as_shape(sum_to(dy * below * x, spread), slopes)};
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
};

struct Cast final : Operator {
  DType dtype = DType::float32;

  void fields(Fields& fields) override { fields.required("dtype", dtype); }

  TensorSpecs infer(ShapeInputs& inputs) const override { return {{inputs[0].shape, dtype}}; }

  void compute(const KernelArgs& args) const override {
    const TensorView& x = args.inputs[0];
    for_ranges(x.size(), 1, args.num_threads, [&](Index first, Index last) {
      convert_elements(x.as<std::byte>() + first * size_of(x.spec.dtype), x.spec.dtype,
                       args.outputs[0].as<std::byte>() + first * size_of(dtype), dtype,
                       last - first);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {cast(args.output_grads[0], args.inputs[0].dtype())};
  }
};

void register_all() {
  add_unary<Domain::numbers>({"relu", "_npx_relu"}, relu_of, relu_slope);
  add_unary<Domain::numbers>(
      {"negative"}, [](auto x) { return -x; },
      [](In x, In /*y*/) { return full({}, -1, x.dtype()); });
  add_unary<Domain::numbers>(
      {"abs"}, [](auto x) { return x <= 0 ? 0 - x : x; }, [](In x, In /*y*/) { return sign(x); });
  add_unary<Domain::numbers>(
      {"square"}, [](auto x) { return x * x; }, [](In x, In /*y*/) { return x * 2; });
  add_unary({"sigmoid", "_npx_sigmoid"}, sigmoid_of, sigmoid_slope);
  add_unary({"tanh"}, tanh_of, tanh_slope);
  add_unary({"softsign"}, softsign_of, softsign_slope);
  add_unary(
      {"sign"}, [](auto x) { return x > 0   ? 1
                                    : x < 0 ? -1
                                            : 0; }, nullptr);
  add_unary(
      {"exp"}, [](auto x) { return std::exp(x); }, [](In /*x*/, In y) { return y; });
  add_unary(
      {"log"}, [](auto x) { return std::log(x); }, [](In x, In /*y*/) { return 1 / x; });
  add_unary(
      {"sqrt"}, [](auto x) { return std::sqrt(x); }, [](In /*x*/, In y) { return 0.5 / y; });
  add_unary(
      {"rsqrt"}, [](auto x) { return 1 / std::sqrt(x); }, [](In x, In y) { return y / x * -0.5; });
  add_unary(
      {"reciprocal"}, [](auto x) { return 1 / x; }, [](In /*x*/, In y) { return -square(y); });
  add_unary(
      {"erf"}, [](auto x) { return std::erf(x); },
      [](In x, In /*y*/) { return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi); });
  add_unary(
      {"sin"}, [](auto x) { return std::sin(x); }, [](In x, In /*y*/) { return cos(x); });
  add_unary(
      {"cos"}, [](auto x) { return std::cos(x); }, [](In x, In /*y*/) { return -sin(x); });
  add_unary(
      {"floor"}, [](auto x) { return std::floor(x); }, nullptr);
  add_unary(
      {"ceil"}, [](auto x) { return std::ceil(x); }, nullptr);
  register_operator<Activation>({"Activation", {"data"}, OpKind::elementwise});
  register_operator<LeakyRelu>({"LeakyReLU", {"data", "gamma"}, OpKind::elementwise});
  register_operator<Clip>({"clip", {"data"}, OpKind::elementwise});
  register_operator<Cast>({"Cast", {"data"}, OpKind::elementwise, {"cast"}});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
