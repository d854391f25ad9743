// Elementwise functions. They give NaN and infinities where the default kernels do.
namespace parton::hpu::HWY_NAMESPACE {

template <class V>
HWY_INLINE V unless_nan(V x, V result) {
  return hn::IfThenElse(hn::Eq(x, x), result, x);
}

template <class D, class V>
HWY_INLINE V exp_of(D d, V x) {
  // Highway's Exp holds up to 104, and the result overflows well before 100.
  return unless_nan(x, hn::Exp(d, smaller(hn::Set(d, 100.0F), x)));
}

// exp(x) for x <= 0, in half the instructions of exp_of(). What would be subnormal is 0.
template <class D, class V>
HWY_INLINE V exp_of_negative(D d, V x) {
  const V magic =
      hn::Set(d, 0x1.8p23F + 127);  // Adding it leaves a biased exponent in the low bits.
  const V shifted = hn::MulAdd(x, hn::Set(d, 1.44269504F), magic);
  const V twos = hn::Sub(shifted, magic);
  const V rest = hn::NegMulAdd(twos, hn::Set(d, -2.12194440e-4F),
                               hn::NegMulAdd(twos, hn::Set(d, 0.693359375F), x));
  V series = hn::Set(d, 1 / 720.0F);
  PARTON_UNROLL
  for (const float term : {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, hn::Set(d, term));
  }
  const V power =
      hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87.3F)), hn::Mul(series, power));
}

template <class D, class V>
HWY_INLINE V sigmoid_of(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = exp_of_negative(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Gt(x, hn::Zero(d)), one, small), hn::Add(one, small));
}

// Near 0, where the difference from 1 would cancel, it is Taylor's series.
template <class D, class V>
HWY_INLINE V tanh_of(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V squared = hn::Mul(x, x);
  V series = hn::Set(d, -1382 / 155925.0F);
  PARTON_UNROLL
  for (const float term : {62 / 2835.0F, -17 / 315.0F, 2 / 15.0F, -1 / 3.0F, 1.0F}) {
    series = hn::MulAdd(series, squared, hn::Set(d, term));
  }
  const V small = exp_of_negative(d, hn::Mul(hn::Abs(x), hn::Set(d, -2.0F)));
  const V far = hn::CopySign(hn::Sub(one, hn::Div(hn::Add(small, small), hn::Add(one, small))), x);
  return hn::IfThenElse(hn::Lt(squared, hn::Set(d, 0.15F)), hn::Mul(series, x), far);
}

template <class D, class V>
HWY_INLINE V log_of(D d, V x) {
  const V infinity = hn::Set(d, INFINITY);
  const V inside = hn::IfThenElse(hn::Eq(x, infinity), x, hn::Log(d, x));
  const V outside = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(infinity), hn::Set(d, NAN));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), inside, outside);
}

template <class D, class V>
HWY_INLINE V bell(D d, V x) {
  return exp_of_negative(d, hn::Mul(hn::Mul(x, x), hn::Set(d, -0.5F)));
}

// The normal distribution's tail beyond |x|, by formula 7.1.26 of Abramowitz and Stegun, which is
// within 1.5e-7.
template <class D, class V>
HWY_INLINE V normal_tail(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(d, 0.3275911F * 0.70710678F), one));
  V series = hn::Set(d, 1.061405429F / 2);
  PARTON_UNROLL
  for (const float term :
       {-1.453152027F / 2, 1.421413741F / 2, -0.284496736F / 2, 0.254829592F / 2}) {
    series = hn::MulAdd(series, t, hn::Set(d, term));
  }
  return hn::Mul(hn::Mul(series, t), bell(d, x));
}

template <class D, class V>
HWY_INLINE V normal_below(D d, V x) {
  const V tail = normal_tail(d, x);
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::Sub(hn::Set(d, 1.0F), tail), tail);
}

template <class D, class V>
HWY_INLINE V gelu_slope_of(D d, V x) {
  return hn::MulAdd(hn::Mul(x, hn::Set(d, 0.39894228F)), bell(d, x), normal_below(d, x));
}

// Near 0, where 1 - 2 * tail would cancel, it is Taylor's series.
template <class D, class V>
HWY_INLINE V erf_of(D d, V x) {
  const V squared = hn::Mul(x, x);
  V series = hn::Set(d, -1 / 75600.0F);
  PARTON_UNROLL
  for (const float term :
       {1 / 9360.0F, -1 / 1320.0F, 1 / 216.0F, -1 / 42.0F, 1 / 10.0F, -1 / 3.0F, 1.0F}) {
    series = hn::MulAdd(series, squared, hn::Set(d, term));
  }
  const V near = hn::Mul(hn::Mul(x, hn::Set(d, 1.12837917F)), series);
  const V tail = normal_tail(d, hn::Mul(x, hn::Set(d, 1.41421356F)));
  const V far = hn::CopySign(hn::NegMulAdd(tail, hn::Set(d, 2.0F), hn::Set(d, 1.0F)), x);
  return hn::IfThenElse(hn::Lt(squared, hn::Set(d, 0.6F)), near, far);
}

template <Function function, class D, class V = hn::Vec<D>>
HWY_INLINE V evaluate(D d, const float* a, const float* b, const float* c, Index i) {
  using F = Function;
  const V x = hn::LoadU(d, a + i);
  const V one = hn::Set(d, 1.0F);
  const auto at = [&](const float* values)
                      PARTON_INLINE_LAMBDA { return hn::LoadU(d, values + i); };
  if constexpr (function == F::add) return hn::Add(x, at(b));
  if constexpr (function == F::subtract) return hn::Sub(x, at(b));
  if constexpr (function == F::multiply) return hn::Mul(x, at(b));
  if constexpr (function == F::divide) return hn::Div(x, at(b));
  if constexpr (function == F::maximum) return unless_nan(x, larger(x, at(b)));
  if constexpr (function == F::minimum) return unless_nan(x, smaller(x, at(b)));
  if constexpr (function == F::clamp) return clamped(x, at(b), at(c));
  if constexpr (function == F::leaky_relu) return leaky(d, x, at(b));
  if constexpr (function == F::select) return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), at(c), at(b));
  if constexpr (function == F::less) return hn::IfThenElseZero(hn::Lt(x, at(b)), one);
  if constexpr (function == F::less_equal) return hn::IfThenElseZero(hn::Le(x, at(b)), one);
  if constexpr (function == F::not_equal) return hn::IfThenZeroElse(hn::Eq(x, at(b)), one);
  if constexpr (function == F::equal) return hn::IfThenElseZero(hn::Eq(x, at(b)), one);
  if constexpr (function == F::negate) return hn::Neg(x);
  if constexpr (function == F::abs) return hn::Abs(x);
  if constexpr (function == F::floor) return hn::Floor(x);
  if constexpr (function == F::sqrt) return hn::Sqrt(x);
  if constexpr (function == F::exp) return exp_of(d, x);
  if constexpr (function == F::log) return log_of(d, x);
  if constexpr (function == F::sigmoid) return sigmoid_of(d, x);
  if constexpr (function == F::tanh) return tanh_of(d, x);
  if constexpr (function == F::erf) return erf_of(d, x);
  if constexpr (function == F::gelu) return hn::Mul(x, normal_below(d, x));
  if constexpr (function == F::gelu_slope) return gelu_slope_of(d, x);
  if constexpr (function == F::round_to_bfloat16) return rounded_to_bfloat16(d, x);
  return x;
}

template <Function function>
void apply_one(const float* a, const float* b, const float* c, float* out, Index count) {
  // These are rare, and Highway's forms hold for a part of the range only.
  using F = Function;
  const auto each = [=](float (*of)(float)) { std::transform(a, a + count, out, of); };
  const auto each_pair = [=](float (*of)(float, float)) {
    std::transform(a, a + count, b, out, of);
  };
  if constexpr (function == F::remainder) return each_pair(fmodf);
  if constexpr (function == F::power) return each_pair(powf);
  if constexpr (function == F::atan2) return each_pair(atan2f);
  if constexpr (function == F::expm1) return each(expm1f);
  if constexpr (function == F::log1p) return each(log1pf);
  if constexpr (function == F::sin) return each(sinf);
  if constexpr (function == F::cos) return each(cosf);
  for_lanes(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreU(evaluate<function>(d, a, b, c, i), d, out + i);
  });
}

template <int... functions>
constexpr auto table_of(std::integer_sequence<int, functions...> /*all*/) {
  return std::array{apply_one<static_cast<Function>(functions)>...};
}

inline void apply(Function function, const float* a, const float* b, const float* c, float* out,
                  Index count) {
  static constexpr auto table =
      table_of(std::make_integer_sequence<int, static_cast<int>(Function::convert)>());
  table[static_cast<int>(function)](a, b, c, out, count);
}

}  // namespace parton::hpu::HWY_NAMESPACE
