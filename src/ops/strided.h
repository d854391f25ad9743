// Walking and copying tensors whose elements are not in one dense run.
#pragma once

#include <array>

#include "ops/common.h"

namespace parton::ops {

/// A run along the innermost axis of up to three operands, in elements.
struct Row {
  std::array<Index, 3> offset;
  std::array<Index, 3> step;
  Index count;
};

/// An index space with each operand's strides over it. Axes that run on in every operand are
/// merged, so that rows are as long as they can be.
class StridedLoop {
 public:
  StridedLoop(const Shape& shape, std::initializer_list<Shape> operand_strides);

  Index size() const { return size_; }
  /// Visits the elements from `first` up to `last`, in row-major order.
  void walk(Index first, Index last, FunctionRef<void(const Row&)> visit) const;
  /// Visits every element, in parallel.
  void run(int threads, FunctionRef<void(const Row&)> visit) const;

 private:
  struct Axis {
    Index extent = 1;
    std::array<Index, 3> stride{};
  };
  std::array<Axis, Shape::max_rank> axes_{};  // Innermost first.
  int rank_ = 0;
  Index size_;
};

/// The shape that two others broadcast to, by NumPy's rules.
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Strides that read a dense tensor of shape `from` as if it had been broadcast to `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);

/// Some elements of a tensor: where the first is, and the step along each axis.
struct Region {
  const TensorView& tensor;
  Shape strides = row_major_strides(tensor.shape());
  Index offset = 0;
};

/// Copies the elements of an index space of `shape`, of any type.
void copy_region(const Shape& shape, const Region& from, const Region& to, int threads);

/// One number in any type.
class Element {
 public:
  Element(double value, DType dtype) : dtype_(dtype) {
    convert_elements(&value, DType::float64, bytes_.data(), dtype, 1);
  }

  const void* data() const { return bytes_.data(); }
  TensorView view() { return {bytes_.data(), {{}, dtype_}}; }

 private:
  alignas(double) std::array<std::byte, sizeof(double)> bytes_{};
  DType dtype_;
};

/// Sets the elements of an index space of `shape`, or all of a tensor, to one value.
void fill_region(const Shape& shape, double value, const Region& to, int threads);
void fill_tensor(const TensorView& tensor, double value, int threads);

}  // namespace parton::ops
