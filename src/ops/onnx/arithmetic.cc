// ONNX's functions of single elements that are not simply one of MXNet's.
#include <numeric>

#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {
namespace {

Tensor is_below(const Tensor& x, double bound) { return core::apply("less", x, bound); }
Tensor is_above(const Tensor& x, double bound) { return core::apply("less", bound, x); }
Tensor zero_of(const Tensor& x) { return core::scalar(0, x.dtype()); }

// By squaring, so that it is exact. A negative exponent leaves only 1 and -1 other than 0.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  const Tensor one = core::scalar(1, base.dtype());
  const Tensor given = core::cast(exponent, DType::int64);
  Tensor rest = abs(given);
  Tensor factor = base;
  Tensor result = one;
  for (std::size_t bit = 0; bit < 8 * size_of(exponent.dtype()); ++bit) {
    const Tensor is_odd = core::cast(core::apply("and", rest, 1), DType::boolean);
    result = result * core::select(is_odd, factor, one);
    factor = factor * factor;
    rest = core::apply("divide", rest, 2);
  }
  const Tensor vanishes =
      core::apply("and", {is_below(given, 0), core::apply("not_equal", {abs(base), one})});
  return core::select(vanishes, zero_of(base), result);
}

Tensor power(const Call& call) {
  const Tensor& base = call.x();
  const Tensor& exponent = call.input("Y");
  if (!is_floating(base.dtype()) && !is_floating(exponent.dtype())) {
    return integer_power(base, exponent);
  }
  const DType dtype = is_floating(base.dtype()) ? base.dtype() : DType::float64;
  const auto raised = [&](const Tensor& x) {
    return core::cast(core::apply("power", {core::cast(x, dtype), core::cast(exponent, dtype)}),
                      base.dtype());
  };
  if (is_floating(exponent.dtype())) return raised(base);
  // A large exponent is rounded to an even one.
  const Tensor is_odd = core::cast(core::apply("and", exponent, 1), DType::boolean);
  const Tensor size = raised(abs(base));
  return core::select(core::apply("and", {is_odd, is_below(base, 0)}), -size, size);
}

Tensor modulo(const Call& call) {
  const Tensor& divisor = call.input("B");
  Tensor rest = core::apply("remainder", {call.x(), divisor});
  if (!is_floating(rest.dtype())) {
    rest = core::check(rest, core::cast(divisor, DType::boolean), "integer division by zero");
  }
  if (call.flag("fmod")) return rest;
  const Tensor differs = core::apply("xor", {is_below(rest, 0), is_below(divisor, 0)});
  return core::select(core::apply("and", {differs, core::cast(rest, DType::boolean)}),
                      rest + divisor, rest);
}

// One multiplication or floored division for each bit of the amount.
Tensor shifted_bits(const Call& call) {
  require(!is_floating(call.x().dtype()), "it takes integers");
  const bool is_left = call.text("direction") == "LEFT";
  const Index width = 8 * static_cast<Index>(size_of(call.x().dtype()));
  const Tensor amount = core::cast(call.input("Y"), DType::int64);
  Tensor y = core::cast(call.x(), DType::int64);
  const Tensor sign_bits = is_left ? zero_of(y) : -core::cast(is_below(y, 0), DType::int64);
  for (Index step = 1; step < width; step *= 2) {
    const auto factor = static_cast<double>(Index{1} << step);
    const Tensor moved =
        is_left ? y * factor : core::apply("divide", y - core::apply("and", y, factor - 1), factor);
    y = core::select(
        core::cast(core::apply("and", amount, static_cast<double>(step)), DType::boolean), moved,
        y);
  }
  const Tensor is_beyond =
      core::apply("or", {is_below(amount, 0), is_above(amount, static_cast<double>(width - 1))});
  return core::cast(core::select(is_beyond, sign_bits, y), call.x().dtype());
}

// The bounds were attributes before set 11.
Tensor clipped(const Call& call) {
  Tensor y = call.x();
  for (const auto& [key, function] : {std::pair("min", "maximum"), {"max", "minimum"}}) {
    if (!call.has(key)) continue;
    const Tensor bound = call.optional_input(key);
    y = core::apply(function, {y, bound.defined() ? core::reshape(bound, {})
                                                  : core::scalar(call.real(key), y.dtype())});
  }
  return y;
}

// Its exponential never sees the positive side, where it could overflow and spoil the gradient.
Tensor exponential_below_0(const Tensor& x, double height, double width) {
  return core::select(is_above(x, 0), x, expm1(minimum(x, 0) / width) * height);
}

Tensor shrunk(const Call& call) {
  const Tensor x = is_floating(call.x().dtype()) ? call.x() : core::cast(call.x(), DType::float64);
  const double bound = call.real("lambd", 0.5);
  const double bias = call.real("bias", 0);
  const Tensor y = core::select(is_below(x, -bound), x + bias,
                                core::select(is_above(x, bound), x - bias, zero_of(x)));
  return core::cast(y, call.x().dtype());
}

Tensor is_infinite(const Call& call) {
  Tensor found = core::full(ops::require_real(call.x().spec()).shape, 0, DType::boolean);
  for (const auto& [key, value] :
       {std::pair("detect_positive", HUGE_VAL), {"detect_negative", -HUGE_VAL}}) {
    if (call.flag(key, true))
      found = core::apply("or", {found, core::apply("equal", call.x(), value)});
  }
  return found;
}

Tensor sum_of_inputs(const Call& call) {
  return std::accumulate(call.inputs().begin() + 1, call.inputs().end(), call.x());
}

Tensor sign_or_nan(const Call& call) {
  const Tensor& x = call.x();
  return core::select(core::apply("not_equal", {x, x}), x, sign(x));
}

constexpr auto by_element = of_kind<OpKind::elementwise>;

void define_arithmetic() {
  define({
      by_element("Pow", "X Y", "", power),
      by_element("Sum", "data...", "", sum_of_inputs),
      by_element("Mean", "data...", "",
                 [](const Call& call) {
                   return sum_of_inputs(call) / static_cast<double>(call.inputs().size());
                 }),
      by_element("Sign", "input", "", sign_or_nan),
      by_element("Mod", "A B", "fmod=0|1", modulo),
      by_element("BitShift", "X Y", "direction=LEFT|RIGHT", shifted_bits),
      by_element("Clip", "input min max", "min max", clipped),
      by_element("Shrink", "input", "bias lambd", shrunk),
      by_element("IsInf", "X", "detect_negative detect_positive", is_infinite),
      by_element("Selu", "X", "alpha gamma",
                 [](const Call& call) {
                   return exponential_below_0(call.x(), call.real("alpha", 1.6732631921768188), 1) *
                          call.real("gamma", 1.0507010221481323);
                 }),
      by_element("Celu", "X", "alpha",
                 [](const Call& call) {
                   const double alpha = call.real("alpha", 1);
                   return exponential_below_0(call.x(), alpha, alpha);
                 }),
      by_element("ThresholdedRelu", "X", "alpha",
                 [](const Call& call) {
                   return core::select(is_above(call.x(), call.real("alpha", 1)), call.x(),
                                       zero_of(call.x()));
                 }),
      by_element("PRelu", "X slope", "",
                 [](const Call& call) {
                   const Tensor& x = call.x();
                   return core::select(is_below(x, 0), x * call.input("slope"), x);
                 }),
      by_element("HardSwish", "X", "",
                 [](const Call& call) {
                   return call.x() * core::clamp(call.x() * (1.0 / 6) + 0.5, 0, 1);
                 }),
      by_element("Swish", "X", "alpha",
                 [](const Call& call) {
                   const double alpha = call.real("alpha", 1);
                   return call.x() * sigmoid(alpha == 1 ? call.x() : call.x() * alpha);
                 }),
      // Its attributes are for 8-bit floats alone.
      with_own_types(by_element("CastLike", "input target_type", "saturate round_mode",
                                [](const Call& call) {
                                  return core::cast(call.x(), call.input("target_type").dtype());
                                })),
  });
}

const ops::Family onnx_arithmetic_family(define_arithmetic);

}  // namespace
}  // namespace parton::onnx
