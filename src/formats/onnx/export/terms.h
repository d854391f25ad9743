// ONNX's operators as functions, which add steps to the draft of their first operand.
#pragma once

#include "formats/onnx/export/draft.h"

namespace parton::onnx::exporting {

/// The result has the type of the first input.
Term op(std::string_view name, const Terms& inputs, const Attributes& attributes = {});
Term op_giving(DType dtype, std::string_view name, const Terms& inputs,
               const Attributes& attributes = {});
/// An operator that gives bool.
inline Term holds(std::string_view name, const Terms& inputs) {
  return op_giving(DType::boolean, name, inputs);
}
/// A scalar of the type of `x`.
inline Term like(Term x, double value) { return x.draft->number(value, x.dtype); }

inline Term operator+(Term a, Term b) { return op("Add", {a, b}); }
inline Term operator-(Term a, Term b) { return op("Sub", {a, b}); }
inline Term operator*(Term a, Term b) { return op("Mul", {a, b}); }
inline Term operator/(Term a, Term b) { return op("Div", {a, b}); }

/// ONNX's Cast, if the type differs.
Term as_type(Term x, DType dtype);
/// In a type that holds all its values, and for which runtimes have kernels.
Term in_common_type(Term x);
Term choose(Term condition, Term a, Term b);

Term transposed(Term x, const Integers& axes);
/// An extent of 0 is copied from `x`, and one of -1 takes the rest.
Term reshaped(Term x, const Integers& shape);
Term unsqueezed(Term x, const Integers& axes);
Term sliced(Term x, Index axis, Index begin, Index end);
/// The reduced axes stay, with extent 1.
Term reduced(std::string_view name, Term x, const Integers& axes);
/// The scalar 1, which cannot be computed unless all of `valid` is true. The step that then fails
/// is named `rule`.
Term one_if(Term valid, DType dtype, const std::string& rule);
/// The int64 numbers below a scalar.
Term counted_to(Term count);

inline Integers as_integers(const Shape& shape) { return {shape.begin(), shape.end()}; }
/// The numbers from `first` up to `last`.
Integers axes_between(Index first, Index last);

}  // namespace parton::onnx::exporting
