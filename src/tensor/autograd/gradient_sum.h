#pragma once

#include <parton/tensor.h>

namespace parton {

/// The sum of a gradient's terms. 16-bit terms are added in float32, so that small ones are not
/// lost.
class GradientSum {
 public:
  bool empty() const { return !total_.defined(); }
  /// An undefined term is zero.
  void add(const Tensor& term);
  /// The sum in the terms' type, or an undefined tensor if there were none.
  Tensor value() const;

 private:
  Tensor total_;
  DType dtype_ = DType::float32;
};

}  // namespace parton
