// Compiles the routines for every target. Each "-inl.h" is included once for each.
#include "simd/isa.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>
#include <vector>

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/isa.cc"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "simd/vectors-inl.h"
#include "simd/functions-inl.h"
#include "simd/epilogue-inl.h"
#include "simd/sums-inl.h"
#include "simd/tiles-inl.h"
#include "simd/transposes-inl.h"
#include "simd/product-inl.h"
#include "simd/thin_product-inl.h"
#include "simd/rows-inl.h"
#include "simd/integers-inl.h"
#include "simd/attention-inl.h"
#include "simd/three_taps-inl.h"
#include "simd/wide_taps-inl.h"
#include "simd/window-inl.h"
#include "simd/winograd-inl.h"
#include "simd/winograd_line-inl.h"
// clang-format on

namespace parton::hpu::HWY_NAMESPACE {

Isa routines() {
  return {.name = hwy::TargetName(HWY_TARGET),
          .target = HWY_TARGET,
          .lanes = lanes,
          .panel_width = panel_vectors * lanes,
          .apply = apply,
          .copy_rows = copy_rows,
          .transpose = transpose<>,
          .interleave_three = interleave_three,
          .multiply = multiply,
          .multiply_thin = multiply_thin,
          .run_tail = run_tail,
          .winograd_filters = winograd_filters,
          .winograd_input = winograd_input,
          .winograd_output = winograd_output,
          .winograd_line_input = winograd_line_input<>,
          .winograd_line_output = winograd_line_output<>,
          .window_row = window_row,
          .window_gradient = window_gradient,
          .sum_columns = sum_columns,
          .sum_deviations = sum_deviations,
          .sum = sum,
          .extreme = extreme,
          .moments = moments,
          .softmax = softmax,
          .log_softmax = log_softmax,
          .layer_norm = layer_norm,
          .rms_norm = rms_norm,
          .apply_to_integers = apply_to_integers,
          .hide_scores = hide_scores,
          .find_largest_scores = find_largest_scores,
          .shift_scores = shift_scores,
          .exponentiate_scores = exponentiate_scores,
          .scale_scores = scale_scores,
          .drop_scores = drop_scores,
          .weigh_slopes = weigh_slopes,
          .unweigh_slopes = unweigh_slopes,
          .dot_rows = dot_rows,
          .mix_rows = mix_rows};
}

}  // namespace parton::hpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace parton::hpu {
namespace {

// Best first.
std::vector<Isa> runnable_isas() {
  struct Target {
    std::int64_t bit;
    Isa (*routines)();
  };
  const std::array<Target, 4> targets{{{HWY_AVX3, HWY_CHOOSE_AVX3(routines)},
                                       {HWY_AVX2, HWY_CHOOSE_AVX2(routines)},
                                       {HWY_SSE4, HWY_CHOOSE_SSE4(routines)},
                                       {HWY_NEON, HWY_CHOOSE_NEON(routines)}}};
  std::vector<Isa> isas;
  for (const Target& target : targets) {
    if (target.routines != nullptr && (hwy::SupportedTargets() & target.bit) != 0) {
      isas.push_back(target.routines());
    }
  }
  isas.push_back((HWY_CHOOSE_FALLBACK(routines))());
  return isas;
}

}  // namespace

const Isa& choose_isa(Index max_bits) {
  static const std::vector<Isa>& isas =
      *new std::vector<Isa>(runnable_isas());  // Recipes outlive statics.
  const auto found =
      std::ranges::find_if(isas, [&](const Isa& isa) { return isa.lanes * 32 <= max_bits; });
  return found == isas.end() ? isas.back() : *found;
}

}  // namespace parton::hpu
#endif
