// Sums of products over labelled axes, as in Einstein's notation, computed with matrix products.
#pragma once

#include "ops/gradients.h"

namespace parton::ops {

/// A letter for each axis. Those that the output lacks are summed over, and an extent of 1
/// broadcasts against the others of its letter.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
};

inline constexpr std::string_view axis_letters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// An operator that is one equation over its first inputs.
struct Contraction : Operator {
  /// Throws for shapes that the operator does not take.
  virtual Equation equation(std::span<const Shape> shapes) const = 0;

  TensorSpecs infer(ShapeInputs& inputs) const override;
  double flops(SpecSpan inputs, SpecSpan outputs) const final;
  void compute(const KernelArgs& args) const override;
  Tensors gradient(const GradientArgs& args) const override;
  Tensors lower(const LoweringArgs& args) const override;
};

}  // namespace parton::ops
