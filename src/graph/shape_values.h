// Shape values: small integer tensors whose elements are found during inference.
#pragma once

#include <span>
#include <vector>

#include <parton/operator.h>

namespace parton {

/// What is known of a node's inputs and outputs. Each list may stop at the last one that is known.
struct ShapeValues {
  std::vector<ShapeValue> inputs{};
  std::vector<ShapeValue> outputs{};
  std::shared_ptr<const Symbol> body{};  ///< For a subgraph, its body with specs.
};

/// Whether a tensor of this spec could be a shape value.
bool suits_shape_value(const TensorSpec& spec);

/// Runs the operator's kernel, if its outputs follow from what is known. Otherwise it returns
/// nothing, as it does if the kernel throws: the call that needs the values will say why.
std::vector<ShapeValue> evaluate_shape_values(const Operator& op,
                                              std::span<const TensorSpec> inputs,
                                              std::span<const ShapeValue> values,
                                              std::span<const TensorSpec> outputs);

}  // namespace parton
