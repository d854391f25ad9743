// The kernel that the softmax family and the loss heads share.
#pragma once

#include <cmath>

#include "ops/call.h"
#include "ops/nn/lines.h"

namespace parton::ops {

/// Of the first `count` elements. A negative temperature gives the softmin.
template <class T>
void softmax_line(Line<const T> x, Line<T> y, Index count, T temperature, bool logarithm) {
  if (count == 0) return;
  T top = x[0];
  for (Index i = 1; i < count; ++i) {
    top = temperature > 0 ? std::max(top, x[i]) : std::min(top, x[i]);
  }
  double sum = 0;
  if (logarithm) {
    for (Index i = 0; i < count; ++i) sum += std::exp(y[i] = (x[i] - top) / temperature);
  } else {
    for (Index i = 0; i < count; ++i) sum += y[i] = std::exp((x[i] - top) / temperature);
  }
  const auto total = static_cast<T>(logarithm ? std::log(sum) : sum);
  for (Index i = 0; i < count; ++i) y[i] = logarithm ? y[i] - total : y[i] / total;
}

template <class T>
void softmax_lines(const KernelArgs& args, const AxisSplit& split, bool logarithm = false) {
  for_lines<T>(args, split, [&](Line<const T> x, Line<T> y, Index /*index*/) {
    softmax_line<T>(x, y, split.extent, 1, logarithm);
  });
}

inline Tensor core_softmax(const Tensor& x, int axis, bool logarithm = false) {
  return call(logarithm ? "core.log_softmax" : "core.softmax", {x},
              {{"axis", x.shape().index_of(axis)}});
}

}  // namespace parton::ops
