// The checks of a subgraph that runs on a device. Unlike the device's other errors, theirs cannot
// be deferred to a read: by then an optimizer may have updated the weights from a bad label.
#pragma once

#include <string>
#include <vector>

#include <parton/lowering.h>
#include <parton/tensor.h>

namespace parton {

/// Runs the body on the default kernels, and throws their error as InvalidValue if they refuse the
/// inputs. That message names the user's operator, which a failed `core.check` cannot.
void explain_invalid_value(const Symbol& written, const Tensors& inputs);

class DeviceChecks {
 public:
  /// Takes each `core.check` out of `lowered`, and adds its condition to the outputs. `origins` has
  /// an entry for each node, and loses those of the nodes that go.
  DeviceChecks(LoweredGraph& lowered, std::vector<std::vector<int>>& origins, Symbol written);

  /// The specs of the outputs that were added.
  const TensorSpecs& conditions() const { return specs_; }

  /// Checks the inputs without the device, if they are on the host, as labels and ids usually are.
  /// Returns whether it could. This and check() throw InvalidValue.
  bool check_on_host(const Tensors& inputs) const;
  void check(const Tensors& conditions, const Tensors& inputs) const;

 private:
  Symbol written_;
  std::vector<std::string> messages_;
  TensorSpecs specs_;
  Symbol deciding_;                   // Computes only the conditions.
  std::vector<int> deciding_inputs_;  // The subgraph's inputs that `deciding_` reads.
  bool suits_host_ = false;
};

}  // namespace parton
