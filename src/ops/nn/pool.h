// The kernels of pooling and of its gradient, and both in terms of the core operators.
#pragma once

#include <string_view>

#include "ops/nn/window.h"

namespace parton::ops {

/// The part of one window along one axis.
struct PoolSpan {
  PoolSpan(const WindowAxis& axis, Index position) {
    const Index start = axis.source(position, 0);
    const Index stop = std::min(start + axis.kernel, axis.input + axis.pad);
    with_padding = stop - start;
    begin = std::max<Index>(start, 0);
    end = std::max(begin, std::min(stop, axis.input));
  }

  Index divisor(bool counts_padding) const { return counts_padding ? with_padding : end - begin; }

  Index begin;
  Index end;
  Index with_padding;
};

/// A window that holds no pixel gives 0, or as in MXNet the lowest finite number for a maximum.
struct Pool {
  Sliding sliding;              ///< Its `after` need not fit the output.
  std::string_view function;    ///< "max", "sum" or "mean".
  bool counts_padding = false;  ///< Whether a mean's divisor counts `before` at both ends.
  int power = 1;                ///< The p of a sum that is a p-norm. It has no gradient here.

  void compute(const KernelArgs& args) const;
  /// From the input and the output's gradient. As in MXNet, the first of several equal maxima gets
  /// it, or the first NaN.
  void compute_gradient(const KernelArgs& args) const;

  Tensor lower(const Tensor& x, const Shape& output) const;
  Tensor lower_gradient(const Tensor& x, const Tensor& dy) const;
};

}  // namespace parton::ops
