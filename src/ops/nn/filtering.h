// A convolution relates an image, filters and a response, which is its output. Three kernels give
// each of these from the other two, and so make up all its gradients, of any order.
#pragma once

#include "ops/nn/window.h"

namespace parton::ops {

/// The kernel and the lowering of an operator that gives one of the three. Its inputs are the image
/// and the filters, the response and the filters, or the image and the response. A bias may follow.
class Filtering : public Operator {
 public:
  enum class Result { response, image, filters };

  struct Shapes {
    Shape image;
    Shape filters;
    Shape response;
  };

  explicit Filtering(Result result) : result_(result) {}

  void compute(const KernelArgs& args) const override;
  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const override;
  double flops(SpecSpan inputs, SpecSpan outputs) const override;
  Tensors lower(const LoweringArgs& args) const override;

 protected:
  /// Its `after` need not fit the response.
  virtual Sliding sliding_for(const Shapes& shapes) const = 0;

  Result result() const { return result_; }
  Shapes shapes_of(const Shape& first, const Shape& second, const Shape& output) const;
  /// Applies the core operator that gives `wanted`.
  Tensor apply_core(Result wanted, const Tensors& inputs, const Shapes& shapes,
                    const Sliding& sliding) const;

  Index groups = 1;

 private:
  Result result_;
};

}  // namespace parton::ops
