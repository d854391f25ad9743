// Undoing what a file's format did to an array.
#pragma once

#include <parton/tensor.h>

namespace parton {

bool same_values(const Tensor& a, const Tensor& b);

/// Widens a float, or narrows a float32 that holds only bfloat16 values, as NumPy's files store
/// those. Any other array stays as it is.
Tensor converted_if_exact(const Tensor& array, DType dtype);

/// A scalar that has been through MXNet has one axis. Any other array stays as it is.
Tensor as_declared(const Tensor& array, const Shape& declared);

}  // namespace parton
