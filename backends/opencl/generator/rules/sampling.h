// Reading a tensor at coordinates that may lie outside it, as paddings and windows do.
#pragma once

#include "generator/expression.h"

namespace parton::opencl {

/// A coordinate of the tensor that is read, as a function of the reader's coordinates: their sum
/// with these factors, plus the offset, over the divisor. With a remainder, it names no element.
struct AffineCoordinate {
  Extents factors;
  Index offset = 0;
  Index divisor = 1;
};

class Sampling {
 public:
  /// For a reader of shape `domain`, and a dense tensor with a coordinate for each of its axes.
  Sampling(const Extents& domain, const Extents& shape,
           const std::vector<AffineCoordinate>& coordinates);

  /// Whether there is such an element. It is null if there always is.
  const Expr& is_inside() const { return is_inside_; }
  /// The buffer's elements, with `outside` where there is none, or 0 if that is null.
  Expr read(int buffer, DType dtype, const Expr& outside = nullptr) const;

 private:
  void require(const Expr& condition);

  Expr index_;
  Expr is_inside_;
};

}  // namespace parton::opencl
