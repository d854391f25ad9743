// The states of an extension's stateful operators.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "partition/mxnet/compute.h"

namespace parton::mxnet {

/// One node's state. As in an executor of MXNet's, it lasts while the inputs' shapes stay the same.
class NodeState {
 public:
  NodeState(LibraryPtr library, Callback create, Options attrs);
  NodeState(const NodeState&) = delete;
  NodeState& operator=(const NodeState&) = delete;
  ~NodeState();

  void forward(std::span<const TensorView> inputs, std::span<const TensorView> outputs);

  /// Calls Backward on the state whose latest Forward had these inputs and outputs. If that state
  /// has run again since, a new state repeats that Forward first. `arguments` are what Backward
  /// gets.
  void backward(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                std::span<const TensorView> arguments, std::span<const TensorView> gradients) const;

 private:
  std::size_t fingerprint(std::span<const TensorView> inputs,
                          std::span<const TensorView> outputs) const;

  LibraryPtr library_;
  Callback create_;
  Options attrs_;
  TensorSpecs specs_;
  std::optional<State> state_;
  std::optional<std::size_t> latest_call_;
};

}  // namespace parton::mxnet
