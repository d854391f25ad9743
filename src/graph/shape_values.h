// Shape values: small integer tensors whose elements are found during inference.
#pragma once

#include <span>
#include <vector>

#include <parton/operator.h>

namespace parton {

/// The shape values among a node's inputs and outputs. Each list may end at its last known entry.
struct ShapeValues {
  std::vector<ShapeValue> inputs{};
  std::vector<ShapeValue> outputs{};
  std::shared_ptr<const Symbol> body{};  ///< For a subgraph, its body with specs.
};

/// Whether a tensor of this spec could be a shape value.
bool suits_shape_value(const TensorSpec& spec);

/// Runs the operator's kernel, if its outputs follow from `values` and the shapes. Otherwise it
/// returns nothing. It also returns nothing if the kernel throws, and leaves that error to the run.
std::vector<ShapeValue> evaluate_shape_values(const Operator& op,
                                              std::span<const TensorSpec> inputs,
                                              std::span<const ShapeValue> values,
                                              std::span<const TensorSpec> outputs);

}  // namespace parton
