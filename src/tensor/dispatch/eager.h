#pragma once

#include <parton/symbol.h>
#include <parton/tensor.h>

#include "base/storage.h"

namespace parton {

/// Runs `op`'s default kernel on concrete inputs, which its shape rule has accepted.
Tensors run_eagerly(const Operator& op, const Tensors& inputs, const TensorSpecs& outputs,
                    bool training, std::uint64_t random_key = 0);

/// Removes the new states from the end of `results`, and blends them into the parameters among
/// `inputs`.
Tensors update_states(const Operator& op, const Behavior& behavior, const Tensors& inputs,
                      Tensors results);

/// invoke() for one node of a graph. The node keeps its name, which also stands in for a block's.
Tensors invoke_node(const Node& node, const Tensors& inputs);

/// invoke() for a graph, which shows each operator's inputs and outputs to `observe`.
Tensors evaluate(
    const Symbol& graph, const Tensors& inputs,
    FunctionRef<void(const Node&, const Tensors& inputs, const Tensors& outputs)> observe);

/// Calls the kernel unless it has nothing to write. An error gains the operator's name.
void run_kernel(const Operator& op, const KernelArgs& args);

/// One run of a default kernel, with all its memory allocated ahead. The operator and the inputs
/// must outlive it.
class EagerCall {
 public:
  /// The inputs that `donated` marks may be overwritten, where the operator can reuse them.
  EagerCall(const Operator& op, const Tensors& inputs, const TensorSpecs& outputs, bool training,
            std::uint64_t random_key, const std::vector<bool>& donated = {});

  void run();

  /// The outputs, and then any new states. Their elements are valid after run().
  Tensors results;

 private:
  const Operator& op_;
  std::vector<TensorView> views_;
  std::vector<Storage*> reused_;
  std::optional<Storage> scratch_;
  KernelArgs args_;
};

}  // namespace parton
