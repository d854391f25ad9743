// What all routines share.
namespace parton::hpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;
using Vector = hn::Vec<Full>;

constexpr Index lanes = hn::MaxLanes(Full());

#define PARTON_UNROLL _Pragma("GCC unroll 8")
#define PARTON_UNROLL_BY_FOUR _Pragma("GCC unroll 4")
#define PARTON_UNROLL_LONG _Pragma("GCC unroll 32")
#define PARTON_NO_UNROLL _Pragma("GCC unroll 1")
#define PARTON_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR

/// Calls `body(d, i)` for whole vectors, then for narrower ones and last for single elements, so
/// nothing is read or written beyond `count`.
template <Index Width = lanes, class Body>
HWY_INLINE void for_lanes(Index count, const Body& body, Index i = 0) {
  for (; i + Width <= count; i += Width) body(hn::CappedTag<float, Width>(), i);
  if constexpr (Width > 1) {
    if (i < count) for_lanes<(Width > 4 ? Width / 2 : 1)>(count, body, i);
  }
}

/// How many floats fill a vector once they are widened to float64.
constexpr Index wide_lanes = std::max<Index>(lanes / 2, 1);
template <class D>
using Wide = hn::Rebind<double, D>;

template <class D>
HWY_INLINE auto load_wide(D d, const float* x) {
  return hn::PromoteTo(Wide<D>(), hn::LoadU(d, x));
}

/// With nearly all 16 registers in use, GCC otherwise moves a tile's sums about and spills some,
/// which costs up to a third of the speed.
template <class V>
HWY_INLINE void keep_in_register([[maybe_unused]] V& value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  asm volatile("" : "+v"(value.raw));
#endif
}

/// GCC otherwise repeats a load for each use of its value.
template <class D>
HWY_INLINE hn::Vec<D> load_once(D d, const float* from) {
  hn::Vec<D> value = hn::LoadU(d, from);
  keep_in_register(value);
  return value;
}

/// In an unrolled loop GCC otherwise works out every address ahead, and spills them.
template <class T>
HWY_INLINE void step_pointer(T*& pointer, Index step) {
  pointer += step;
  asm volatile("" : "+r"(pointer));
}

// Adds a vector's blocks of 128 bits. The scalar target has no shuffles, so these are not
// qualified.
template <class D>
HWY_INLINE auto sum_of_blocks(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return sum_of_blocks(half, hn::Add(hn::LowerHalf(half, x), UpperHalf(half, x)));
  }
}

/// The sum of the lanes of each of four vectors, in hardly more time than one SumOfLanes takes.
template <class V>
HWY_INLINE std::array<float, 4> sums_of_lanes(const V (&terms)[4]) {
  const hn::DFromV<V> d;
  std::array<float, 4> sums;
  if constexpr (lanes == 1) {
    for (int i = 0; i < 4; ++i) sums[i] = hn::GetLane(terms[i]);
  } else {
    const auto fold = [&](V a, V b) PARTON_INLINE_LAMBDA {
      return hn::Add(InterleaveLower(d, a, b), InterleaveUpper(d, a, b));
    };
    const auto four = sum_of_blocks(d, fold(fold(terms[0], terms[2]), fold(terms[1], terms[3])));
    hn::StoreU(four, hn::DFromV<decltype(four)>(), sums.data());
  }
  return sums;
}

// Whether Max and Min return their second operand when either is NaN.
constexpr bool extremes_prefer_second = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4;

/// The larger of the two, or `kept` if either is NaN.
template <class V>
HWY_INLINE V larger(V other, V kept) {
  if constexpr (extremes_prefer_second) return hn::Max(other, kept);
  return hn::IfThenElse(hn::Gt(other, kept), other, kept);
}

/// The larger of the two, or NaN if either is.
template <class V>
HWY_INLINE V larger_or_nan(V other, V kept) {
  return hn::Or(larger(other, kept), hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(other)));
}

template <class V>
HWY_INLINE V smaller(V other, V kept) {
  if constexpr (extremes_prefer_second) return hn::Min(other, kept);
  return hn::IfThenElse(hn::Lt(other, kept), other, kept);
}

/// NaN stays NaN.
template <class V>
HWY_INLINE V clamped(V x, V low, V high) {
  return smaller(high, larger(low, x));
}

template <class D, class V>
HWY_INLINE V leaky(D d, V x, V slope) {
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(x, slope));
}

template <class D, class V>
HWY_INLINE V rounded_to_bfloat16(D d, V x) {
  const hn::RebindToUnsigned<D> u;
  const auto bits = hn::BitCast(u, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(u, 1));
  const auto carried = hn::Add(hn::Add(bits, odd), hn::Set(u, 0x7FFF));
  return hn::IfThenElse(hn::Eq(x, x), hn::BitCast(d, hn::And(carried, hn::Set(u, 0xFFFF0000))),
                        hn::Set(d, NAN));
}

}  // namespace parton::hpu::HWY_NAMESPACE
