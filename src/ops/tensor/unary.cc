// Functions of one element that have no attributes.
#include "ops/tensor/unary.h"

#include <map>
#include <numbers>

#include "ops/call.h"
#include "ops/core/core.h"

namespace parton::ops {
namespace {

using std::numbers::pi;

// A comparison this way round keeps NaN.
constexpr auto relu_of = [](auto x) { return x <= 0 ? decltype(x){0} : x; };
constexpr auto sigmoid_of = [](auto x) { return 1 / (1 + std::exp(-x)); };
constexpr auto softrelu_of = [](auto x) { return x > 20 ? x : std::log1p(std::exp(x)); };

template <class Function>
UnaryFunction on_reals(Function /*function*/, Slope slope) {
  return {[](const KernelArgs& args) {
            dispatch_real(args.inputs[0].spec.dtype,
                          [&]<class T>() { map_elements<T>(args, Function()); });
          },
          slope, false};
}

template <class Function>
UnaryFunction on_numbers(Function /*function*/, Slope slope) {
  return {[](const KernelArgs& args) {
            dispatch_number(args.inputs[0].spec.dtype,
                            [&]<class T>() { map_elements<T>(args, Function()); });
          },
          slope, true};
}

// For a function that leaves integers as they are.
template <class Function>
UnaryFunction rounding(Function /*function*/) {
  return {[](const KernelArgs& args) {
            if (!is_floating(args.inputs[0].spec.dtype)) {
              return convert_tensor(args.inputs[0], args.outputs[0], args.num_threads);
            }
            on_reals(Function(), nullptr).kernel(args);
          },
          nullptr, true};
}

// For a function that is rare or slow anyway: one loop in float64 serves them all.
template <double (*Function)(double)>
UnaryFunction in_float64(Slope slope) {
  return {[](const KernelArgs& args) {
            run_as(DType::float64, args,
                   [](const KernelArgs& wide) { map_elements<double>(wide, Function); });
          },
          slope, false};
}

double inverse_erf(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * HUGE_VAL : NAN;
  // Newton's method on log(erfc), which is concave, so it converges from this upper bound.
  double x = std::sqrt(-std::log1p(-size * size) * 4 / pi);
  for (int step = 0; step < 6; ++step) {
    const double tail = std::erfc(x);
    const double log_tail = x < 0.5 ? std::log1p(-std::erf(x)) : std::log(tail);
    x += (log_tail - std::log1p(-size)) * tail * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return std::copysign(x, y);
}

// std::lgamma writes to a global variable.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

// By reflection, recurrence and the asymptotic series.
double digamma(double x) {
  if (x <= 0) return x == std::floor(x) ? HUGE_VAL : digamma(1 - x) - pi / std::tan(pi * x);
  if (x < 16) return digamma(x + 1) - 1 / x;
  const double r = 1 / (x * x);
  return std::log(x) - 0.5 / x -
         r * (1 / 12.0 - r * (1 / 120.0 - r * (1 / 252.0 - r * (1 / 240.0 - r / 132))));
}

Tensor constant(In x, double value) { return full({}, value, x.dtype()); }
Tensor no_slope(In /*x*/, In /*y*/) { fail("it has none"); }

const std::map<std::string_view, UnaryFunction>& unary_functions() {
  // clang-format off
  static const std::map<std::string_view, UnaryFunction> all{
      {"negative", on_numbers([](auto x) { return -x; }, [](In x, In) { return constant(x, -1); })},
      {"abs", on_numbers([](auto x) { return x <= 0 ? 0 - x : x; },
                         [](In x, In) { return sign(x); })},
      {"square", on_numbers([](auto x) { return x * x; }, [](In x, In) { return x * 2; })},
      {"sign", on_numbers([](auto x) { return (x > 0) - (x != 0 && x <= 0); }, nullptr)},
      {"logical_not", on_numbers([](auto x) { return x == 0; }, nullptr)},
      {"relu", on_numbers(relu_of, [](In, In y) { return y > 0; })},

      {"floor", rounding([](auto x) { return std::floor(x); })},
      {"ceil", rounding([](auto x) { return std::ceil(x); })},
      {"trunc", rounding([](auto x) { return std::trunc(x); })},
      {"fix", rounding([](auto x) { return std::trunc(x); })},
      {"round", rounding([](auto x) { return std::round(x); })},
      // Unlike C's, MXNet's rounds halves down.
      {"rint", rounding([](auto x) { return x - std::floor(x) <= 0.5 ? std::floor(x)
                                                                     : std::ceil(x); })},

      {"sigmoid", on_reals(sigmoid_of, [](In, In y) { return y * (1 - y); })},
      {"softrelu", on_reals(softrelu_of, [](In x, In) { return sigmoid(x); })},
      {"softsign", on_reals([](auto x) { return x / (1 + std::abs(x)); },
                            [](In x, In) { return 1 / square(abs(x) + 1); })},
      {"log_sigmoid", on_reals([](auto x) { return -softrelu_of(-x); },
                               [](In x, In) { return sigmoid(-x); })},
      {"mish", on_reals([](auto x) { return x * std::tanh(softrelu_of(x)); },
                        [](In x, In) {
                          const Tensor gate = tanh(activation(x, "softrelu"));
                          return gate + x * sigmoid(x) * (1 - square(gate));
                        })},

      {"exp", on_reals([](auto x) { return std::exp(x); }, [](In, In y) { return y; })},
      {"log", on_reals([](auto x) { return std::log(x); }, [](In x, In) { return 1 / x; })},
      {"sqrt", on_reals([](auto x) { return std::sqrt(x); }, [](In, In y) { return 0.5 / y; })},
      {"rsqrt", on_reals([](auto x) { return 1 / std::sqrt(x); },
                         [](In x, In y) { return y / x * -0.5; })},
      {"reciprocal", on_reals([](auto x) { return 1 / x; }, [](In, In y) { return -square(y); })},
      {"tanh", on_reals([](auto x) { return std::tanh(x); },
                        [](In, In y) { return 1 - square(y); })},
      {"sin", on_reals([](auto x) { return std::sin(x); }, [](In x, In) { return cos(x); })},
      {"cos", on_reals([](auto x) { return std::cos(x); }, [](In x, In) { return -sin(x); })},
      {"erf", on_reals([](auto x) { return std::erf(x); },
                       [](In x, In) { return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi); })},
      {"degrees", on_reals([](auto x) { return x * (180 / pi); },
                           [](In x, In) { return constant(x, 180 / pi); })},
      {"radians", on_reals([](auto x) { return x * (pi / 180); },
                           [](In x, In) { return constant(x, pi / 180); })},
      {"rcbrt", on_reals([](auto x) { return 1 / std::cbrt(x); },
                         [](In x, In y) { return y / x / -3; })},

      {"expm1", in_float64<::expm1>([](In x, In) { return exp(x); })},
      {"log1p", in_float64<::log1p>([](In x, In) { return 1 / (x + 1); })},
      {"log2", in_float64<::log2>([](In x, In) { return std::numbers::log2e / x; })},
      {"log10", in_float64<::log10>([](In x, In) { return std::numbers::log10e / x; })},
      {"cbrt", in_float64<::cbrt>([](In, In y) { return 1 / (square(y) * 3); })},
      {"tan", in_float64<::tan>([](In, In y) { return square(y) + 1; })},
      {"sinh", in_float64<::sinh>([](In x, In) { return call("cosh", {x}); })},
      {"cosh", in_float64<::cosh>([](In x, In) { return call("sinh", {x}); })},
      {"arcsin", in_float64<::asin>([](In x, In) { return rsqrt(1 - square(x)); })},
      {"arccos", in_float64<::acos>([](In x, In) { return -rsqrt(1 - square(x)); })},
      {"arctan", in_float64<::atan>([](In x, In) { return 1 / (square(x) + 1); })},
      {"arcsinh", in_float64<::asinh>([](In x, In) { return rsqrt(square(x) + 1); })},
      {"arccosh", in_float64<::acosh>([](In x, In) { return rsqrt(square(x) - 1); })},
      {"arctanh", in_float64<::atanh>([](In x, In) { return 1 / (1 - square(x)); })},
      {"erfinv", in_float64<inverse_erf>(
                     [](In, In y) { return exp(square(y)) / (2 * std::numbers::inv_sqrtpi); })},
      {"gamma", in_float64<::tgamma>([](In x, In y) { return y * call("digamma", {x}); })},
      {"gammaln", in_float64<log_gamma>([](In x, In) { return call("digamma", {x}); })},
      {"digamma", in_float64<digamma>(no_slope)}};
  // clang-format on
  return all;
}

struct Unary final : Operator {
  Unary(UnaryFunction function, UnaryLowering lowering) : function(function), lowering(lowering) {}

  UnaryFunction function;
  UnaryLowering lowering;

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {function.takes_integers ? require_number(inputs[0]) : require_real(inputs[0])};
  }

  void compute(const KernelArgs& args) const override { function.kernel(args); }

  Tensors gradient(const GradientArgs& args) const override {
    if (function.slope == nullptr) return {};
    return {args.output_grads[0] * function.slope(args.inputs[0], args.outputs[0])};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return lowering == nullptr ? Tensors() : Tensors{lowering(args.inputs[0])};
  }
};

// NumPy's tests, which give booleans.
struct Predicate final : PiecewiseConstant {
  using Test = bool (*)(double);
  Predicate(Test test, UnaryLowering lowering) : test(test), lowering(lowering) {}

  Test test;
  UnaryLowering lowering;

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{inputs[0].shape, DType::boolean}};
  }

  void compute(const KernelArgs& args) const override {
    run_as(DType::float64, args, [&](const KernelArgs& wide) { map_elements<double>(wide, test); });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    return {lowering(is_floating(x.dtype()) ? x : core::cast(x, DType::float32))};
  }
};

// NumPy's ~, which is `not` for booleans.
struct BitwiseNot final : PiecewiseConstant {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(!is_floating(inputs.dtype(0)), "expected integers or booleans");
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& x = args.inputs[0];
    std::transform(x.as<std::uint8_t>(), x.as<std::uint8_t>() + x.spec.num_bytes(),
                   args.outputs[0].as<std::uint8_t>(), [&](std::uint8_t byte) {
                     return x.spec.dtype == DType::boolean ? static_cast<int>(byte == 0) : ~byte;
                   });
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::apply("xor", args.inputs[0], -1)};
  }
};

void add_unary(const std::string& name, std::string_view function,
               std::vector<std::string> aliases = {}) {
  register_operator<Unary>({name, {"data"}, OpKind::elementwise, std::move(aliases)},
                           unary_function(function), unary_lowering(function));
}

void add_predicate(const char* name, Predicate::Test test, UnaryLowering lowering) {
  register_operator<Predicate>({name, {"x"}, OpKind::elementwise}, test, lowering);
}

void register_unary_functions() {
  for (const std::string name :
       {"negative", "square", "sign",       "floor",  "ceil",    "trunc",   "fix",    "rint",
        "exp",      "log",    "reciprocal", "sqrt",   "tanh",    "sin",     "cos",    "degrees",
        "radians",  "expm1",  "log1p",      "log2",   "log10",   "cbrt",    "tan",    "sinh",
        "cosh",     "arcsin", "arccos",     "arctan", "arcsinh", "arccosh", "arctanh"}) {
    add_unary(name, name);
    add_unary("_npi_" + name, name);
  }
  for (const char* name : {"abs", "logical_not", "relu", "round", "sigmoid", "softsign",
                           "log_sigmoid", "mish", "rsqrt", "rcbrt"}) {
    add_unary(name, name);
  }
  for (const std::string name : {"erf", "erfinv", "gamma", "gammaln", "digamma"}) {
    add_unary(name, name, {"_npx_" + name});
  }
  add_unary("_npi_absolute", "abs", {"_npi_abs"});
  add_unary("_npx_relu", "relu");
  add_unary("_npx_sigmoid", "sigmoid");
  // Straight-through estimators: the gradient passes as if they were the identity.
  for (const std::string name : {"round", "sign"}) {
    const UnaryFunction function{unary_function(name).kernel,
                                 [](In x, In) { return constant(x, 1); }, true};
    register_operator<Unary>({"_contrib_" + name + "_ste", {"data"}, OpKind::elementwise}, function,
                             unary_lowering(name));
  }
  register_operator<BitwiseNot>({"_npi_bitwise_not", {"x"}, OpKind::elementwise});
  add_predicate(
      "_npi_logical_not", [](double x) { return x == 0; },
      [](In x) { return core::apply("equal", x, 0); });
  add_predicate(
      "_npi_isnan", [](double x) { return std::isnan(x); },
      [](In x) {
        return core::apply("not_equal", {x, x});
      });
  add_predicate(
      "_npi_isinf", [](double x) { return std::isinf(x); },
      [](In x) { return core::apply("equal", abs(x), HUGE_VAL); });
  add_predicate(
      "_npi_isfinite", [](double x) { return std::isfinite(x); },
      [](In x) { return core::apply("less", abs(x), HUGE_VAL); });
  add_predicate(
      "_npi_isposinf", [](double x) { return x == HUGE_VAL; },
      [](In x) { return core::apply("equal", x, HUGE_VAL); });
  add_predicate(
      "_npi_isneginf", [](double x) { return x == -HUGE_VAL; },
      [](In x) { return core::apply("equal", x, -HUGE_VAL); });
}

const Family unary_functions_family(register_unary_functions);

}  // namespace

const UnaryFunction& unary_function(std::string_view name) { return unary_functions().at(name); }

}  // namespace parton::ops
