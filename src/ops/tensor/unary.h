// Functions of one element: what the plain operators and the activations share.
#pragma once

#include <cmath>

#include "ops/gradients.h"

namespace parton::ops {

template <class T, class Function>
void map_elements(const KernelArgs& args, const Function& function) {
  const T* const x = args.inputs[0].as<T>();
  T* const y = args.outputs[0].as<T>();
  for_ranges(args.outputs[0].size(), 1, args.num_threads, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) y[i] = static_cast<T>(function(x[i]));
  });
}

/// A function's derivative, from its input and its output. Null where it is zero.
using Slope = Tensor (*)(const Tensor& x, const Tensor& y);

/// A function without attributes. Activation finds its kinds among these.
struct UnaryFunction {
  void (*kernel)(const KernelArgs& args);
  Slope slope;
  bool takes_integers;
};
/// By the name of its classic operator, or "softrelu".
const UnaryFunction& unary_function(std::string_view name);

/// That function's lowering, or null if it has none.
using UnaryLowering = Tensor (*)(const Tensor& x);
UnaryLowering unary_lowering(std::string_view name);

}  // namespace parton::ops
