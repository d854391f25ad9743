// One layer of a recurrent network in one direction, for lowering: a few operators for each step.
#pragma once

#include <functional>

#include "ops/nn/recurrent_pass.h"

namespace parton::ops {

/// Each tensor is batch x features. Only an LSTM has a memory.
struct RecurrentState {
  Tensor state;
  Tensor memory;
};

struct UnrolledPass {
  /// Gives this direction's part of the layer's output, and leaves `carried` at the last step.
  Tensor run(const Tensor& x, RecurrentState& carried) const;

  PassShape shape;
  bool reversed;
  Tensor matrices;  ///< This pass's part of the weights, as is `biases`.
  Tensor biases;
  Tensor running;  ///< With lengths: for each step and sample, a row that says if it is within.
  std::function<Tensor(const Tensor&)> stored{};  ///< If it is set, it rounds each new state.
};

}  // namespace parton::ops
