// Shape values while operators are invoked: the shape rules of a trace can read them, and a lazy
// device need not wait for them.
#pragma once

#include "graph/shape_values.h"

namespace parton {

/// What is known of the inputs' elements, where that can matter to `op`. It may be null, for a
/// subgraph.
std::vector<ShapeValue> shape_values_of(const Operator* op, const Tensors& inputs);

/// The elements of the outputs, if they follow from a shape, and otherwise nothing.
std::vector<ShapeValue> shape_values_from(const Operator& op, const Tensors& inputs,
                                          std::span<const ShapeValue> values,
                                          const TensorSpecs& outputs);

/// Tensors that hold these values.
Tensors as_tensors(std::span<const ShapeValue> values, const TensorSpecs& specs);
/// The same tensors, which now carry those of the values that are known.
Tensors with_shape_values(Tensors tensors, std::span<const ShapeValue> values);

}  // namespace parton
