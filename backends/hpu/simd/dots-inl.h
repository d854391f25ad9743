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

/// Each form of dot products has these. `add` gives sums + the products of the four unsigned bytes
/// of `x`, less code_offset, with the signed ones of `w`. `add_signed` is for an `x` from -127 to
/// 127, and a `w` that is weight_offset too high, which the caller makes up for.
struct PortableDots {
  static constexpr int code_offset = 0;
  static constexpr int weight_offset = 0;
  static constexpr bool saturates = false;

  template <int Byte, bool Signed>
  static HWY_INLINE Words byte_of(Words x) {
    const Words top = hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * Byte>(x));
    return Signed ? top : hn::And(top, hn::Set(Ints(), 0xFF));
  }
  template <bool Signed, int Byte = 0>
  static HWY_INLINE Words add_bytes(Words sums, Words x, Words w) {
    sums = hn::Add(sums, hn::Mul(byte_of<Byte, Signed>(x), byte_of<Byte, true>(w)));
    if constexpr (Byte < 3) return add_bytes<Signed, Byte + 1>(sums, x, w);
    return sums;
  }
  static HWY_INLINE Words add(Words sums, Words x, Words w) { return add_bytes<false>(sums, x, w); }
  static HWY_INLINE Words add_signed(Words sums, Words x, Words w) {
    return add_bytes<true>(sums, x, w);
  }
};

#if PARTON_X86
/// `add` is exact only where no two neighbouring weights add up to more than 128 in size.
struct PlainDots : PortableDots {
  static constexpr bool saturates = true;

  static HWY_INLINE Words add(Words sums, Words x, Words w) {
    const auto pairs = PARTON_INTRINSIC(maddubs_epi16)(x.raw, w.raw);
    return hn::Add(sums,
                   Words{PARTON_INTRINSIC(madd_epi16)(pairs, PARTON_INTRINSIC(set1_epi16)(1))});
  }
  // With the sign moved to x, a pair is at most 2 * 128 * 127.
  static HWY_INLINE Words add_signed(Words sums, Words x, Words w) {
#if HWY_TARGET == HWY_AVX3
    x.raw = _mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(w.raw), _mm512_setzero_si512(), x.raw);
#else
    x.raw = PARTON_INTRINSIC(sign_epi8)(x.raw, w.raw);
#endif
    return add(sums, Words{PARTON_INTRINSIC(abs_epi8)(w.raw)}, x);
  }
};
#else
using PlainDots = PortableDots;
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// AVX-512 VNNI, or AVX-VNNI.
struct NativeDots : PortableDots {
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
struct NativeDots : PortableDots {
  static constexpr int code_offset = 128;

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
#else
using NativeDots = PlainDots;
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
