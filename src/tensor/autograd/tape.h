// The record of operations that a backward pass walks.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <parton/operator.h>

#include "tensor/values/tensor_impl.h"

namespace parton {

/// For each output of an operation, the inputs that a backward pass reaches from it.
using Reach = std::vector<std::vector<int>>;

/// One recorded operation. It owns the nodes of its inputs, and is owned by its results.
class TapeNode {
 public:
  struct Call {
    const std::shared_ptr<TapeNode>& node;
    const Tensors& output_grads;  ///< Undefined where an output was not used.
    const std::vector<bool>& needed;
    /// Hands over one input's gradient ahead of the others. What is returned for it is ignored.
    FunctionRef<void(std::size_t input, const Tensor& gradient)> deliver;
  };
  /// A backward function must not capture tensors that have an origin, or destroying a long tape
  /// would recurse.
  using Backward = std::function<Tensors(const Call& call)>;

  TapeNode(std::string name, const Tensors& inputs, const Tensors& outputs, Backward backward);
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;
  ~TapeNode();

  std::string name;
  std::string block;
  std::uint64_t order;  ///< Greater than that of every node that this one depends on.
  std::uint64_t marks;  ///< How often mark_step() had been called when this was recorded.
  std::vector<Origin> origins;
  std::shared_ptr<const Reach> reach;  ///< Null if each output reaches every input.
  TensorSpecs input_specs;
  TensorSpecs output_specs;
  Backward backward;  ///< Emptied by a pass that does not retain it, which frees what it saved.

 private:
  std::shared_ptr<TapeNode> next_unheld_;  // Links the nodes that the destructor has yet to free.
};

/// Whether a gradient for this tensor would go anywhere.
bool wants_gradient(const Tensor& tensor);
Tensor with_origin(const Tensor& tensor, Origin origin);

/// Returns `outputs` as results of a new node, or as they are if no input wants a gradient.
Tensors record(std::string name, const Tensors& inputs, Tensors outputs,
               TapeNode::Backward backward, const std::shared_ptr<const Reach>& reach = nullptr);
Tensors record_operator(const std::shared_ptr<const Operator>& op, const Tensors& inputs,
                        Tensors outputs, bool training, const Tensor& random_key);

/// A random key as a tensor, which is how gradients and pure graphs get it.
Tensor key_tensor(std::uint64_t key);

}  // namespace parton
