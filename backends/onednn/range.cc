#include "range.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace parton::onednn {
namespace {

// Without their signs, floats are in the order of their bits, with NaN last.
float largest_size(const float* values, std::int64_t count) {
  std::int32_t largest = 0;
#pragma omp parallel for simd reduction(max : largest) if (parallel : count > 1 << 16)
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int32_t size = std::bit_cast<std::int32_t>(values[i]) & INT32_MAX;
    largest = size > largest ? size : largest;
  }
  return std::bit_cast<float>(largest);
}

}  // namespace

float largest_safe_input(const Tensor& weight, const Tensor& bias) {
  constexpr double largest_sum = 1e34;  // With room for an average's terms, and for rounding.
  if (!weight.defined()) return largest_sum;
  const auto size = [](const Tensor& x) {
    return largest_size(x.values().data(), x.shape().num_elements());
  };
  const double gain = size(weight) * static_cast<double>(weight.shape().slice(1).num_elements());
  if (!std::isfinite(gain) || !(size(bias) < largest_sum)) return -1;
  return static_cast<float>(largest_sum / (1 + gain));
}

bool is_within(const TensorView& tensor, float limit) {
  return largest_size(tensor.as<float>(), tensor.size()) <= limit;
}

bool has_zero(const TensorView& tensor) {
  return std::count(tensor.as<float>(), tensor.as<float>() + tensor.size(), 0.0F) > 0;
}

}  // namespace parton::onednn
