#pragma once

#include <parton/tensor.h>

namespace parton {

/// The terms of one gradient. Those in 16 bits are added in float32, where small ones still count.
class GradientSum {
 public:
  bool empty() const { return !total_.defined(); }
  /// An undefined term is zero.
  void add(const Tensor& term);
  /// In the terms' type. It is undefined if there were none.
  Tensor value() const;

 private:
  Tensor total_;
  DType dtype_ = DType::float32;
};

}  // namespace parton
