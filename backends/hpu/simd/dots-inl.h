// Dot products of words, which Highway 1.0 lacks. The instructions are in assembly, so that the
// code around them is the target's own, and runs wherever that target does.
namespace parton::hpu::HWY_NAMESPACE {

using Ints = hn::RebindToSigned<Full>;
using Words = hn::Vec<Ints>;

#undef PARTON_X86
#undef PARTON_INTRINSIC
#define PARTON_X86 (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4)
#if HWY_TARGET == HWY_AVX3
#define PARTON_INTRINSIC(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define PARTON_INTRINSIC(name) _mm256_##name
#else
#define PARTON_INTRINSIC(name) _mm_##name
#endif

/// The sums, plus the products of the signed parts of `x` and `w`.
template <int Bits, int Shift = 32 - Bits>
HWY_INLINE Words add_products_of_parts(Words sums, Words x, Words w) {
  const auto part = [](Words words) PARTON_INLINE_LAMBDA {
    return hn::ShiftRight<32 - Bits>(hn::ShiftLeft<Shift>(words));
  };
  sums = hn::Add(sums, hn::Mul(part(x), part(w)));
#if HWY_TARGET == HWY_SCALAR
  asm("" : "+r"(sums.raw));  // GCC 16.2 gets neighbouring sums wrong when it vectorizes them.
#endif
  if constexpr (Shift > 0) return add_products_of_parts<Bits, Shift - Bits>(sums, x, w);
  return sums;
}

/// Dot products without a special instruction. NativeDots has the same members. `add` is for a
/// NarrowProduct, and `add_signed` for a GroupedProduct: the bytes of `x` are from -127 to 127, and
/// the caller makes up for the weight_offset in `w`.
struct PlainDots {
  static constexpr Index code_bytes = 2;
  static constexpr int code_offset = 0;
  static constexpr int weight_offset = 0;

#if PARTON_X86
  static HWY_INLINE Words add(Words sums, Words x, Words w) {
    return hn::Add(sums, Words{PARTON_INTRINSIC(madd_epi16)(x.raw, w.raw)});
  }
  // With the sign moved to x, two products are at most 2 * 128 * 127, which fits in 16 bits.
  static HWY_INLINE Words add_signed(Words sums, Words x, Words w) {
#if HWY_TARGET == HWY_AVX3
    x.raw = _mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(w.raw), _mm512_setzero_si512(), x.raw);
#else
    x.raw = PARTON_INTRINSIC(sign_epi8)(x.raw, w.raw);
#endif
    const Words pairs{PARTON_INTRINSIC(maddubs_epi16)(PARTON_INTRINSIC(abs_epi8)(w.raw), x.raw)};
    return add(sums, pairs, hn::Set(Ints(), 0x00010001));
  }
#else
  static HWY_INLINE Words add(Words sums, Words x, Words w) {
    return add_products_of_parts<16>(sums, x, w);
  }
  static HWY_INLINE Words add_signed(Words sums, Words x, Words w) {
    return add_products_of_parts<8>(sums, x, w);
  }
#endif
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// AVX-512 VNNI, or AVX-VNNI.
struct NativeDots {
  static constexpr Index code_bytes = 1;
  static constexpr int code_offset = 0;
  static constexpr int weight_offset = 128;

  static HWY_INLINE Words add(Words sums, Words x, Words w) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(x.raw), "v"(w.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(x.raw), "x"(w.raw));
#endif
    return sums;
  }
  static HWY_INLINE Words add_signed(Words sums, Words x, Words w) { return add(sums, w, x); }
};
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
struct NativeDots {
  static constexpr Index code_bytes = 1;
  static constexpr int code_offset = 128;
  static constexpr int weight_offset = 0;

  static HWY_INLINE Words add(Words sums, Words x, Words w) {
    return add_signed(sums, hn::Xor(x, hn::Set(Ints(), static_cast<Word>(0x80808080))), w);
  }
  static HWY_INLINE Words add_signed(Words sums, Words x, Words w) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(x.raw), "w"(w.raw));
    return sums;
  }
};
#endif

#if HWY_TARGET == HWY_AVX3
// AVX-512 BF16. Both take subnormal numbers for zero.
HWY_INLINE Vector add_pair_products(Vector sums, Words x, Words w) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(x.raw), "v"(w.raw));
  return sums;
}

inline void narrow_to_bfloat16(const float* x, std::uint16_t* out, Index count) {
  for (Index i = 0; i < count; i += lanes) {
    const auto present = hn::FirstN(Full(), std::min(count - i, lanes));
    __m256i narrow;
    asm("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(_mm512_maskz_loadu_ps(present.raw, x + i)));
    _mm256_mask_storeu_epi16(out + i, present.raw, narrow);
  }
}
#endif

}  // namespace parton::hpu::HWY_NAMESPACE
