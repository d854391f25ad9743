// Shape values while operators are invoked: the shape rules of a trace can read them, and a lazy
// device need not wait for them.
#pragma once

#include "graph/shape_values.h"

namespace parton {

/// The inputs' elements, as far as they are known and can matter to `op`. For a subgraph, `op` is
/// null.
std::vector<ShapeValue> shape_values_of(const Operator* op, const Tensors& inputs);

/// The outputs' elements if they are shape values, and otherwise nothing.
std::vector<ShapeValue> shape_values_from(const Operator& op, const Tensors& inputs,
                                          std::span<const ShapeValue> values,
                                          const TensorSpecs& outputs);

/// Tensors that hold these values.
Tensors as_tensors(std::span<const ShapeValue> values, const TensorSpecs& specs);
/// The same tensors, each tagged with its shape value if that is known.
Tensors with_shape_values(Tensors tensors, std::span<const ShapeValue> values);

}  // namespace parton
