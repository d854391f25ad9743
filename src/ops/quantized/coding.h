// How the quantized operators hold numbers as small integers, called codes. docs/core-operators.md
// defines it.
#pragma once

#include "ops/common.h"

namespace parton::ops {

/// The most terms in one exact sum. 65,536 x 255 x 128 fits in 32 bits.
inline constexpr Index most_exact_terms = 1 << 16;
/// The code of the largest magnitude among floats that are rounded at run time.
inline constexpr float largest_code = 127;
/// Floats below this are all rounded to 0, since the inverse of their step could overflow.
inline constexpr float least_rounded_magnitude = 0x1p-120F;

/// A base for the operators that read or give codes: rounding has no useful slope.
template <class Base>
struct WithoutGradient : Base {
  Tensors gradient(const GradientArgs& /*args*/) const final {
    fail("a quantized operator has none; train the float model, and quantize it afterwards");
  }
};

void require_zero_point(Index zero_point);
void require_exact_sum(Index terms);
/// Requires a first input of uint8, or of float32 with a zero point of 0. Groups need float32.
void require_activations(DType dtype, Index zero_point, Index group_size);

/// Activations as uint8: a code stands for (code - zero_point) * scale.
struct AffineCoding {
  float scale = 1;
  Index zero_point = 0;

  void declare(Fields& fields);
  void validate() const;
  /// Whether a scale and its inverse are both positive and normal.
  static bool is_scale(float scale);
};

/// A matrix of weights with a row for each output, in the inputs 1 and on: the codes, their scales,
/// and the levels if the codes have 4 bits.
struct WeightCoding {
  Index group_size = 0;
  Index bits = 8;

  void validate() const;
  int num_inputs() const { return bits == 4 ? 3 : 2; }
  /// Checks those inputs for rows of `depth` weights, and returns the number of rows.
  Index expect(ShapeInputs& inputs, Index depth) const;
  /// The same for a product with the first input.
  Index expect_product(ShapeInputs& inputs, Index depth, Index zero_point) const;
  /// The float32 matrix that they stand for, in core operators.
  Tensor decoded(const Tensors& inputs, Index depth) const;
};

/// Floats that are rounded at run time, each line along the last axis to a step of its own.
struct RunTimeScale {
  explicit RunTimeScale(const Tensor& lines);

  Tensor scaled;  ///< The codes, before their rounding.
  Tensor steps;   ///< With a last axis of 1.
};

/// The nearest whole numbers, with ties to even, in core operators. For sizes below 2^22.
Tensor nearest_even(const Tensor& x);
/// float32: `codes` less their zero point.
Tensor centered(const Tensor& codes, Index zero_point);

/// A matrix as rows x groups x group_size. Zeros fill a short last group.
Tensor in_groups(const Tensor& matrix, Index group_size);
/// The inverse, for a matrix of `depth` columns.
Tensor from_groups(const Tensor& groups, Index depth);

}  // namespace parton::ops
