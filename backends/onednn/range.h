// oneDNN's activations and its max pooling turn NaN into numbers. So a primitive gets only inputs
// from which no NaN can arise, and a layer with others runs on the default kernels.
#pragma once

#include <parton/operator.h>

namespace parton::onednn {

/// The largest magnitude of a layer's inputs and residuals at which none of its sums can overflow.
/// It is below 0 if a weight is not finite. A pooling has no weights.
float largest_safe_input(const Tensor& weight, const Tensor& bias);

/// Whether every element is a number whose magnitude is at most `limit`.
bool is_within(const TensorView& tensor, float limit);

/// oneDNN's sigmoid gives 0 from about -87 down, where float32 still holds the answer.
bool has_zero(const TensorView& tensor);

}  // namespace parton::onednn
