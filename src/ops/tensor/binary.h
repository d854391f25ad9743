// Functions of two elements: a function is defined once, and registered in each of its forms.
#pragma once

#include <utility>

#include "ops/gradients.h"
#include "ops/strided.h"

namespace parton::ops {

/// Applies a function along one row. The result's step is 1, and each input's is 0 or 1.
using RowKernel = void (*)(const void* a, const void* b, void* result, const Row& row);
/// Throws for a type that the function does not take.
using KernelFor = RowKernel (*)(DType);

template <class T, class Function>
void apply_to_row(const void* a_base, const void* b_base, void* result, const Row& row) {
  const T* const a = static_cast<const T*>(a_base) + row.offset[0];
  const T* const b = static_cast<const T*>(b_base) + row.offset[1];
  T* const y = static_cast<T*>(result) + row.offset[2];
  const Index count = row.count;
  const auto f = [](T left, T right) { return convert<T>(Function()(left, right)); };
  if constexpr (std::is_floating_point_v<T>) {  // Steps that the compiler knows let it vectorize.
    if (row.step[0] == 1 && row.step[1] == 1) {
      for (Index i = 0; i < count; ++i) y[i] = f(a[i], b[i]);
      return;
    }
    if (row.step[0] == 1) {
      const T right = *b;
      for (Index i = 0; i < count; ++i) y[i] = f(a[i], right);
      return;
    }
  }
  for (Index i = 0; i < count; ++i) y[i] = f(a[i * row.step[0]], b[i * row.step[1]]);
}

template <class Function>
KernelFor kernels_of(Function /*function*/) {
  return [](DType dtype) {
    return dispatch_number(dtype, []<class T>() -> RowKernel { return apply_to_row<T, Function>; });
  };
}

/// Applies a kernel to two inputs that broadcast. They have the output's type.
void apply_broadcasting(RowKernel kernel, const KernelArgs& args);

/// C's `/` and `%`, but for the two integer divisors that would stop the process.
inline constexpr auto truncated_quotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::cmp_equal(+b, -1)) return 0 - a;
  }
  return a / b;
};
inline constexpr auto truncated_remainder = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || std::cmp_equal(+b, -1) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
};

/// The operands of a lowering, in one type.
struct Operands {
  const Tensor& a;
  const Tensor& b;
  std::optional<double> scalar_b{};  ///< The value of `b`, if it is an attribute.
};
/// Its result is then cast to the operator's type.
using BinaryLowering = Tensor (*)(const Operands& operands);

/// The gradient for one side, before it is summed over what was broadcast.
using Partial = Tensor (*)(int side, const Tensor& a, const Tensor& b, const Tensor& y,
                           const Tensor& dy);

struct BinaryFunction {
  KernelFor kernel_for;
  BinaryLowering lowering;
  Partial partial = nullptr;     ///< Null where the gradient is zero.
  bool lowers_booleans = false;  ///< Otherwise its lowering gets them as bytes.
};

/// How the types of the inputs give that of the result.
enum class Typing {
  classic,   ///< All three are the same.
  numpy,     ///< The inputs are promoted to a common type.
  quotient,  ///< The same, but integers give float32.
  test,      ///< The same, but the result is boolean.
};

/// Each list is a canonical name, then its aliases, or empty where there is no such form.
struct BinaryForms {
  std::vector<std::string> elementwise{};
  std::vector<std::string> broadcast{};
  std::vector<std::string> scalar{};
  std::vector<std::string> scalar_first{};
};
void register_forms(BinaryFunction function, Typing typing, const BinaryForms& forms);

/// MXNet's promotion: a float wins over any integer, and otherwise the larger type wins.
DType promoted(DType a, DType b);

}  // namespace parton::ops
