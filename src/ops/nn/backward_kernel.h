// For operators whose gradient other operators cannot express well, so that it is a kernel too.
#pragma once

#include "ops/common.h"

namespace parton::ops {

struct BackwardArgs {
  std::span<const TensorView> inputs;
  std::span<const TensorView> output_grads;
  std::span<const TensorView> input_grads;  ///< Zero at first.
  int num_threads;
  bool training;
  std::uint64_t random_key;  ///< The one that the forward kernel had.
};

/// Its gradient is one node, `_backward`. That node lowers to the gradient of the operator's
/// lowering, and can be differentiated again only if there is one.
class BackwardKernel : public Operator {
 public:
  Tensors gradient(const GradientArgs& args) const override;

  /// How many of the first inputs have a gradient.
  virtual int num_input_grads() const { return 1; }
  virtual void compute_backward(const BackwardArgs& args) const = 0;
};

/// Takes float32 and float64 kernels from `Derived::run<T>` and `Derived::run_backward<T>`.
template <class Derived>
class KernelPair : public BackwardKernel {
 public:
  void compute(const KernelArgs& args) const final {
    dispatch_real(args.outputs[0].spec.dtype, [&]<class T>() { self().template run<T>(args); });
  }
  void compute_backward(const BackwardArgs& args) const final {
    dispatch_real(args.input_grads[0].spec.dtype,
                  [&]<class T>() { self().template run_backward<T>(args); });
  }

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace parton::ops
