// The checks of a subgraph that runs on a device. They cannot wait for a read, by which time an
// optimizer may have put what followed from a bad label into the weights.
#pragma once

#include <string>
#include <vector>

#include <parton/lowering.h>
#include <parton/tensor.h>

namespace parton {

/// Throws what the default kernels have to say about these inputs of a body, if they refuse them. A
/// failed `core.check` knows nothing of the user's operator.
void explain_invalid_value(const Symbol& written, const Tensors& inputs);

class DeviceChecks {
 public:
  /// Takes each `core.check` out of `lowered`, and adds its condition to the outputs. `origins` has
  /// an entry for each node, and loses those of the nodes that go.
  DeviceChecks(LoweredGraph& lowered, std::vector<std::vector<int>>& origins, Symbol written);

  /// Of the outputs that were added.
  const TensorSpecs& conditions() const { return specs_; }

  /// Labels and ids usually come from the host, which can then check them without the device.
  /// Returns whether it could. Both throw InvalidValue.
  bool check_on_host(const Tensors& inputs) const;
  void check(const Tensors& conditions, const Tensors& inputs) const;

 private:
  Symbol written_;
  std::vector<std::string> messages_;
  TensorSpecs specs_;
  Symbol deciding_;                   // It computes the conditions alone,
  std::vector<int> deciding_inputs_;  // from these of the subgraph's inputs.
  bool suits_host_ = false;
};

}  // namespace parton
