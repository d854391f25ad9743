#include "gluon/stored_arrays.h"

#include <cstring>

#include "tensor/values/tensor_impl.h"

namespace parton {

bool same_values(const Tensor& a, const Tensor& b) {
  return a.spec() == b.spec() && std::memcmp(a.data(), b.data(), a.spec().num_bytes()) == 0;
}

Tensor converted_if_exact(const Tensor& array, DType dtype) {
  if (!is_floating(array.dtype()) || !is_floating(dtype)) return array;
  if (size_of(array.dtype()) < size_of(dtype)) return converted(array, dtype);
  if (array.dtype() != DType::float32 || dtype != DType::bfloat16) return array;
  const Tensor narrow = converted(array, dtype);
  return same_values(converted(narrow, DType::float32), array) ? narrow : array;
}

Tensor as_declared(const Tensor& array, const Shape& declared) {
  if (declared != Shape{} || spec_of(array).shape != Shape{1}) return array;
  return Tensor::create({{}, array.dtype()}, [&](void* element) {
    std::memcpy(element, array.data(), size_of(array.dtype()));
  });
}

}  // namespace parton
