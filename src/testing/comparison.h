// Comparing a backend's results with the default kernels', and varying what both are given.
#pragma once

#include <string>

#include <parton/tensor.h>

namespace parton::testing {

/// What a float's error is measured against. Other types are always exact.
enum class Accuracy {
  exact,
  each_element,  ///< The element itself, but at least the lesser of 1 and the largest.
  largest,       ///< The tensor's largest finite magnitude.
  sums,          ///< The same, but at least 0.1, since terms of about 1 may cancel.
};

/// Describes the first element that is off by more than `slack` beyond the tolerance of its type.
/// Empty if there is none. NaN equals NaN.
std::string first_mismatch(const Tensor& actual, const Tensor& expected, Accuracy accuracy,
                           double slack = 0);

/// The largest difference between elements that are finite in both.
double largest_difference(const Tensor& a, const Tensor& b);

/// The same elements in memory of their own.
Tensor copy_of(const Tensor& tensor);
/// Other values in about the same range: the elements in reverse, and floats a little smaller.
Tensor varied(const Tensor& tensor);
/// Each float times a factor near 1: as if a few operators had rounded it.
Tensor with_noise(const Tensor& tensor, std::uint64_t key);
/// The elements, repeated or cut short to fill another shape. The tensor must not be empty.
Tensor resized(const Tensor& tensor, const Shape& shape);

}  // namespace parton::testing
