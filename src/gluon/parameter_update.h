// The optimizer's work on all parameters in one training step, which applies whole or not at all.
#pragma once

#include <vector>

#include "gluon/optimizer.h"
#include "tensor/values/cell.h"

namespace parton {

/// What an optimizer keeps for one parameter.
struct OptimizerState {
  Tensors states{};
  /// A 16-bit weight in float32, where small updates add up.
  Tensor master{};
  std::uint64_t master_version = 0;  ///< The cell's version when `master` was stored.

  /// `master`, or an undefined tensor if there is none or the parameter has been set since.
  Tensor master_of(const Cell& cell) const {
    return master_version == cell.version() ? master : Tensor();
  }
};

struct ParameterUpdate {
  Cell& cell;
  OptimizerState& state;
  Tensor gradient;
  Optimizer::Factors factors;
};

/// On the CPU, weights and states that nobody else holds are updated in place. Returns the
/// gradients' joint norm if the optimizer limits it. All updates must have one factor for their
/// gradients.
Tensor update_parameters(const Optimizer& optimizer, const std::vector<ParameterUpdate>& updates);

}  // namespace parton
