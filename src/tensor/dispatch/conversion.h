// Running a kernel, or a gradient, in other element types than its tensors have.
#pragma once

#include <parton/operator.h>

namespace parton {

constexpr bool is_16_bit(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16;
}

/// The type in which arithmetic on `dtype` is done.
constexpr DType widened(DType dtype) { return is_16_bit(dtype) ? DType::float32 : dtype; }

/// A cast that adds no operator where the type is already right.
inline Tensor as_dtype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : invoke("Cast", {x}, {{"dtype", dtype}})[0];
}

/// Copies the elements of one tensor into another of any type.
void convert_tensor(const TensorView& from, const TensorView& to, int threads);

/// Calls `kernel` with each tensor in the type that `type_for` gives for its own. Those that differ
/// are temporary copies, and the results among them are converted back.
void run_converted(const KernelArgs& args, FunctionRef<DType(DType)> type_for,
                   FunctionRef<void(const KernelArgs&)> kernel);

/// These are compute() and gradient(), in float32 for an operator that does not take the 16-bit
/// floats that it is given.
void compute_widened(const Operator& op, const KernelArgs& args);
Tensors gradient_widened(const Operator& op, const GradientArgs& args);

}  // namespace parton
