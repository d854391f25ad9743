// The functions of one element, spelled in core operators.
#include <map>
#include <numbers>

#include "ops/core/core.h"
#include "ops/tensor/unary.h"

namespace parton::ops {
namespace {

Tensor is_negative(In x) { return core::apply("less", x, 0); }

// An odd function, from its value at the size of `x`. A zero keeps its sign.
Tensor with_sign_of(In x, In size) {
  return core::select(is_negative(x), -size, core::select(core::apply("equal", x, 0), x, size));
}

Tensor floor_of(In x) { return is_floating(x.dtype()) ? core::apply("floor", {x}) : x; }
Tensor ceiling_of(In x) { return is_floating(x.dtype()) ? -floor_of(-x) : x; }
Tensor truncated(In x) {
  return is_floating(x.dtype()) ? core::select(is_negative(x), ceiling_of(x), floor_of(x)) : x;
}

Tensor rounded_halves_away(In x) {
  if (!is_floating(x.dtype())) return x;
  const Tensor whole = floor(abs(x));
  return with_sign_of(x, whole + (abs(x) - whole >= 0.5));
}

Tensor rounded_halves_down(In x) {
  if (!is_floating(x.dtype())) return x;
  return core::select(core::apply("less_equal", x - floor(x), 0.5), floor(x), ceiling_of(x));
}

Tensor soft_relu(In x) { return core::select(core::apply("less", 20, x), x, log1p(exp(x))); }
Tensor cube_root(In x) { return with_sign_of(x, pow(abs(x), 1.0 / 3)); }
Tensor cosine_of_arcsine(In x) { return sqrt((1 - x) * (1 + x)); }

// From the exponential's root, since the exponential overflows before the result does.
Tensor hyperbolic_cosine(In x) {
  const Tensor root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / square(root);
}

// log(2x) is an inverse hyperbolic function of a large `x`, whose square could overflow.
Tensor unless_large(In x, In usual) {
  return core::select(core::apply("less", 1e8, x), log(x) + std::numbers::ln2, usual);
}

Tensor inverse_hyperbolic_sine(In x) {
  const Tensor size = abs(x);
  return with_sign_of(x, unless_large(size, log1p(size + square(x) / (sqrt(square(x) + 1) + 1))));
}

}  // namespace

UnaryLowering unary_lowering(std::string_view name) {
  using std::numbers::pi;
  static const std::map<std::string_view, UnaryLowering> all{
      {"negative", [](In x) { return core::apply("negate", {x}); }},
      {"abs", [](In x) { return core::apply("abs", {x}); }},
      {"square",
       [](In x) {
         return core::apply("multiply", {x, x});
       }},
      {"sign", [](In x) { return (x > 0) - (x < 0); }},
      {"logical_not", [](In x) { return equal(x, 0); }},
      {"relu", [](In x) { return core::apply("maximum", x, 0); }},
      {"floor", floor_of},
      {"ceil", ceiling_of},
      {"trunc", truncated},
      {"fix", truncated},
      {"round", rounded_halves_away},
      {"rint", rounded_halves_down},
      {"sigmoid", [](In x) { return core::apply("sigmoid", {x}); }},
      {"softrelu", soft_relu},
      {"softsign", [](In x) { return x / (abs(x) + 1); }},
      {"log_sigmoid", [](In x) { return -soft_relu(-x); }},
      {"mish", [](In x) { return x * tanh(soft_relu(x)); }},
      {"exp", [](In x) { return core::apply("exp", {x}); }},
      {"log", [](In x) { return core::apply("log", {x}); }},
      {"sqrt", [](In x) { return core::apply("sqrt", {x}); }},
      {"rsqrt", [](In x) { return core::apply("divide", 1, core::apply("sqrt", {x})); }},
      {"reciprocal", [](In x) { return core::apply("divide", 1, x); }},
      {"tanh", [](In x) { return core::apply("tanh", {x}); }},
      {"sin", [](In x) { return core::apply("sin", {x}); }},
      {"cos", [](In x) { return core::apply("cos", {x}); }},
      {"erf", [](In x) { return core::apply("erf", {x}); }},
      {"expm1", [](In x) { return core::apply("expm1", {x}); }},
      {"log1p", [](In x) { return core::apply("log1p", {x}); }},
      {"degrees", [](In x) { return x * (180 / pi); }},
      {"radians", [](In x) { return x * (pi / 180); }},
      {"cbrt", cube_root},
      {"rcbrt", [](In x) { return 1 / cube_root(x); }},
      {"log2", [](In x) { return log(x) / std::numbers::ln2; }},
      {"log10", [](In x) { return log(x) / std::numbers::ln10; }},
      {"tan", [](In x) { return sin(x) / cos(x); }},
      {"sinh", [](In x) { return tanh(x) * hyperbolic_cosine(x); }},
      {"cosh", hyperbolic_cosine},
      {"arcsin",
       [](In x) {
         return core::apply("atan2", {x, cosine_of_arcsine(x)});
       }},
      {"arccos",
       [](In x) {
         return core::apply("atan2", {cosine_of_arcsine(x), x});
       }},
      {"arctan", [](In x) { return core::apply("atan2", x, 1); }},
      {"arcsinh", inverse_hyperbolic_sine},
      {"arccosh", [](In x) { return unless_large(x, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); }},
      {"arctanh", [](In x) { return (log1p(x) - log1p(-x)) * 0.5; }}};
  const auto found = all.find(name);
  return found == all.end() ? nullptr : found->second;
}

}  // namespace parton::ops
