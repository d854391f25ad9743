// Compiles the narrow routines for every target, and picks the best that this processor runs.
#include "simd/narrow.h"

#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "simd/cpu_features.h"
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/narrow.cc"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "simd/vectors-inl.h"
#include "simd/tiles-inl.h"
#include "simd/dots-inl.h"
#include "simd/codes-inl.h"
#include "simd/row_rounding-inl.h"
#include "simd/narrow_product-inl.h"
#include "simd/grouped_product-inl.h"
#include "simd/code_pooling-inl.h"
// clang-format on

namespace parton::hpu::HWY_NAMESPACE {

template <class Dots>
NarrowIsa routines_with(const char* name) {
  return {.name = name,
          .code_bytes = Dots::code_bytes,
          .code_offset = Dots::code_offset,
          .weight_offset = Dots::weight_offset,
          // The portable form is there to be exact, not fast.
          .loses_to_winograd = Dots::code_bytes > 1 && HWY_TARGET != HWY_SCALAR,
          .multiply_codes = multiply_narrow<CodeSteps<Dots, false>>,
          .multiply_by_column = multiply_narrow<CodeSteps<Dots, true>>,
          .multiply_pairs = nullptr,
          .narrow_to_bfloat16 = nullptr,
          .multiply_groups = multiply_groups<Dots>,
          .pool_codes = pool_codes,
          .quantize = quantize,
          .quantize_planes = quantize_planes,
          .round_row = round_row,
          .round_groups = round_groups<Dots>,
          .widen_codes = widen_codes,
          .interleave_lines = Dots::code_bytes == 1 ? interleave_four : interleave_two};
}

NarrowIsa best_routines() {
#if HWY_TARGET == HWY_AVX3
  NarrowIsa isa = cpu_features().avx512_vnni ? routines_with<NativeDots>("AVX-512 VNNI")
                                             : routines_with<PlainDots>("AVX3");
  if (cpu_features().avx512_bf16) {
    isa.multiply_pairs = multiply_narrow<PairSteps>;
    isa.narrow_to_bfloat16 = narrow_to_bfloat16;
  }
  return isa;
#else
#if HWY_TARGET == HWY_AVX2
  if (cpu_features().avx_vnni) return routines_with<NativeDots>("AVX-VNNI");
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
  if (cpu_features().neon_sdot) return routines_with<NativeDots>("NEON sdot");
#endif
  return routines_with<PlainDots>(hwy::TargetName(HWY_TARGET));
#endif
}

const NarrowIsa& narrow_routines(bool dot_products) {
  static const NarrowIsa plain = routines_with<PlainDots>(hwy::TargetName(HWY_TARGET));
  static const NarrowIsa best = best_routines();
  return dot_products ? best : plain;
}

}  // namespace parton::hpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace parton::hpu {

const NarrowIsa& narrow_isa(const Isa& isa, bool dot_products) {
  const NarrowIsa& (*routines)(bool) = HWY_CHOOSE_FALLBACK(narrow_routines);
  if (isa.target == HWY_AVX3) routines = HWY_CHOOSE_AVX3(narrow_routines);
  if (isa.target == HWY_AVX2) routines = HWY_CHOOSE_AVX2(narrow_routines);
  if (isa.target == HWY_SSE4) routines = HWY_CHOOSE_SSE4(narrow_routines);
  if (isa.target == HWY_NEON) routines = HWY_CHOOSE_NEON(narrow_routines);
  return routines(dot_products);
}

}  // namespace parton::hpu
#endif
