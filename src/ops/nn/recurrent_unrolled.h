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

/// Consecutive parts of a vector. Their gradient is one concatenation, and that of each slice would
/// be as large as the whole.
Tensors parts_of_vector(const Tensor& vector, std::span<const Shape> shapes);

struct UnrolledPass {
  /// Gives this direction's part of the layer's output, and leaves `carried` at the last step.
  Tensor run(const Tensor& x, RecurrentState& carried) const;

  PassShape shape;
  bool reversed;
  Tensors matrices;  ///< For the input, the state and any projection, with a row for each output.
  Tensor biases;     ///< The input's, and then the state's.
  Tensor running;    ///< With lengths: for each step and sample, a row that says if it is within.
  std::function<Tensor(const Tensor&)> stored{};  ///< If it is set, it rounds each new state.
};

}  // namespace parton::ops
