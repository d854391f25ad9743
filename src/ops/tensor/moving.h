// What the operators that move elements without changing them share. They take any type.
#pragma once

#include "ops/gradients.h"
#include "ops/indices.h"
#include "ops/shapes.h"
#include "ops/strided.h"

namespace parton::ops {

/// Writes the first output in rows of `width` elements. Each is the row of the first input that
/// `source_of` names, or all `padding` where that is negative.
void gather_rows(const KernelArgs& args, Index width, FunctionRef<Index(Index row)> source_of,
                 double padding = 0);

/// Writes each row of `from` over the row of `to` that `rows` names. The last of equal ones wins.
void scatter_rows(const TensorView& from, const std::vector<Index>& rows, const TensorView& to);
/// The same, but it adds them, in order.
void add_rows(const TensorView& from, const std::vector<Index>& rows, const TensorView& to);

/// For a lowering: the column less the row of each element of the matrices in the last two axes.
Tensor diagonal_numbers(const Shape& shape);

/// For a lowering: the elements of `x` at flat int64 `positions`, in `shape`.
Tensor gather_at(const Tensor& x, const Tensor& positions, const Shape& shape);

/// The adjoint of a gather: zeros of `shape`, with `values` added at their flat int64 `positions`.
Tensor sum_at(const Tensor& positions, const Tensor& values, const Shape& shape);
/// The flat positions in `shape` of the elements that `indices`, of its rank, name along `axis`.
Tensor positions_along(const Shape& shape, int axis, const Tensor& indices);

struct Moving : Operator {
  bool takes_16_bit_floats() const override { return true; }

  /// Finds where each element went by moving the elements' own numbers.
  Tensors gradient(const GradientArgs& args) const override;
  /// The inputs whose elements are moved, as opposed to indices.
  virtual std::vector<int> moved_inputs() const { return {0}; }
};

/// The elements of an input that make up an output, in order.
struct Selection {
  Selection() = default;
  explicit Selection(const Shape& whole)
      : whole(whole), shape(whole), strides(row_major_strides(whole)) {}

  void narrow(int axis, Index begin, Index count, Index step = 1);
  void reverse(int axis) { narrow(axis, shape[axis] - 1, shape[axis], -1); }
  /// Throws unless the axis has that extent already, or 1.
  void broadcast(int axis, Index extent);
  /// Throws unless `axes` lists every axis once.
  void permute(const Shape& axes);
  /// Appends an axis, unless its extent is 1.
  void add_axis(Index extent, Index stride);

  // These two are written in core operators. They need a selection that is not empty, and whose
  // axes each follow one axis of `whole`.
  Tensor take_from(const Tensor& x) const;
  /// For a slice: a tensor of shape `whole` with `part` in its place, and `padding` elsewhere.
  Tensor put_back(const Tensor& part, const Tensor& padding) const;

  Shape whole;  ///< The shape under which the input is seen.
  Shape shape;
  Shape strides;
  Index offset = 0;
  std::optional<Shape> result_shape;  ///< Where it is not `shape`.
};

/// An operator whose one output is a strided selection from its first input.
struct Selecting : Moving {
  virtual Selection select(const Shape& first, const Shape& last) const = 0;

  TensorSpecs infer(ShapeInputs& inputs) const override;
  void compute(const KernelArgs& args) const final;
  Tensors lower(const LoweringArgs& args) const override;
};

/// A selection that keeps the elements' order, and repeats them along axes of stride 0.
struct Repeating : Selecting {
  Tensors gradient(const GradientArgs& args) const final;
};

/// A selection that reorders the axes.
struct Permuting : Selecting {
  /// The input's axis for each of the output's.
  virtual Shape order(const Shape& x) const = 0;

  Selection select(const Shape& first, const Shape& last) const final;
  Tensors gradient(const GradientArgs& args) const override;
};

}  // namespace parton::ops
