// Matrix products. A convolution is one whose operand is an expression for the image's windows.
#pragma once

#include "generator/schedule.h"

namespace parton::opencl {

/// `left` is batches × rows × depth, and `right` is batches × images × positions × depth. Its
/// images and positions together are the columns. The result is images × batches × rows ×
/// positions, as a convolution with a batch for each group needs it.
struct Product {
  Expr left;
  Expr right;
  Index batches;
  Index rows;
  Index depth;
  Index positions;
  Index images = 1;

  Index columns() const { return images * positions; }
  Index count() const { return batches * rows * columns(); }
};

Expr multiply(Schedule& schedule, const Product& product);

}  // namespace parton::opencl
