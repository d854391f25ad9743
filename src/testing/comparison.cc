#include "testing/comparison.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <parton/compare.h>

#include "base/error.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton::testing {
namespace {

// The 16-bit types get two units in the last place.
double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::float64: return 1e-10;
    case DType::float16: return 0x1p-9;
    case DType::bfloat16: return 0x1p-6;
    default: return backend_tolerance;
  }
}

template <class T, class Agree>
std::string first_disagreement(const std::vector<T>& actual, const std::vector<T>& expected,
                               const Agree& agree) {
  const auto [got, wanted] = std::ranges::mismatch(actual, expected, agree);
  if (got == actual.end()) return "";
  return fmt::format("element {} of {} is {}, expected {}", got - actual.begin(), actual.size(),
                     *got, *wanted);
}

// Element `i` of the result is element `source(i)` of the tensor.
template <class Source>
Tensor rearranged(const Tensor& tensor, const Shape& shape, const Source& source) {
  const std::size_t width = size_of(tensor.dtype());
  const auto* const from = static_cast<const std::byte*>(tensor.data());
  return Tensor::create({shape, tensor.dtype()}, [&](void* to) {
    for (std::int64_t i = 0, count = shape.num_elements(); i < count; ++i) {
      std::memcpy(static_cast<std::byte*>(to) + i * width, from + source(i) * width, width);
    }
  });
}

template <class Factor>
Tensor scaled(const Tensor& tensor, const Factor& factor) {
  if (!is_floating(tensor.dtype())) return tensor;
  std::vector<double> values = tensor.to_vector<double>();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= factor(i);
  return converted(Tensor::from(values, tensor.shape()), tensor.dtype());
}

}  // namespace

std::string first_mismatch(const Tensor& actual, const Tensor& expected, Accuracy accuracy,
                           double slack) {
  if (actual.spec() != expected.spec()) {
    return fmt::format("it is {}, expected {}", actual.spec(), expected.spec());
  }
  const std::size_t bytes = actual.spec().num_bytes();
  if (bytes == 0 || std::memcmp(actual.data(), expected.data(), bytes) == 0) return "";
  if (actual.dtype() == DType::boolean) {  // As bytes, since a wrong one may be neither 0 nor 1.
    const auto bytes_of = [&](const Tensor& x) {
      const auto* const first = static_cast<const std::uint8_t*>(x.data());
      return std::vector<int>(first, first + bytes);
    };
    return first_disagreement(bytes_of(actual), bytes_of(expected), std::equal_to());
  }
  if (!is_floating(actual.dtype())) {
    return first_disagreement(actual.to_vector<std::int64_t>(), expected.to_vector<std::int64_t>(),
                              std::equal_to());
  }
  const std::vector<double> wanted = expected.to_vector<double>();
  double scale = accuracy == Accuracy::sums ? 0.1 : 1e-30;
  for (const double value : wanted) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  if (accuracy == Accuracy::each_element) scale = std::min(scale, 1.0);
  const double tolerance = accuracy == Accuracy::exact ? 0 : tolerance_of(actual.dtype());
  return first_disagreement(actual.to_vector<double>(), wanted, [&](double got, double value) {
    if (!std::isfinite(value)) return got == value || (std::isnan(got) && std::isnan(value));
    return std::abs(got - value) <= tolerance * std::max(scale, std::abs(value)) + slack;
  });
}

double largest_difference(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = a.to_vector<double>();
  const std::vector<double> right = b.to_vector<double>();
  double largest = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const double difference = std::abs(left[i] - right.at(i));
    if (std::isfinite(difference)) largest = std::max(largest, difference);
  }
  return largest;
}

Tensor copy_of(const Tensor& tensor) {
  const auto* const from = static_cast<const std::byte*>(tensor.data());
  return Tensor::create(tensor.spec(), [&](void* to) {
    std::copy_n(from, tensor.spec().num_bytes(), static_cast<std::byte*>(to));
  });
}

Tensor varied(const Tensor& tensor) {
  const std::int64_t last = tensor.shape().num_elements() - 1;
  return scaled(rearranged(tensor, tensor.shape(), [&](std::int64_t i) { return last - i; }),
                [](std::size_t /*i*/) { return 0.875; });
}

Tensor with_noise(const Tensor& tensor, std::uint64_t key) {
  const double most = std::min(tolerance_of(tensor.dtype()), backend_tolerance) / 10;
  return scaled(tensor,
                [&](std::size_t i) { return 1 + most * (2 * random_fraction(key, i) - 1); });
}

Tensor resized(const Tensor& tensor, const Shape& shape) {
  const std::int64_t count = tensor.shape().num_elements();
  return rearranged(tensor, shape, [&](std::int64_t i) { return i % count; });
}

}  // namespace parton::testing
