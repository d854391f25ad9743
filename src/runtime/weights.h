#pragma once

#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace parton {

/// One version of the parameters as a plan needs them: folded, and prepared by its recipes.
/// Immutable, so a call that holds it is not disturbed by later updates.
struct PlanWeights {
  /// Takes the present values, and keeps what `previous` prepared from those that have not changed.
  PlanWeights(const Plan& plan, const std::vector<Binding>& bindings, const Tensors& arguments,
              const PlanWeights* previous);

  Tensors tensors;                                             ///< By buffer.
  std::vector<std::shared_ptr<const Executable>> executables;  ///< By task.
};

/// The operand's view of a buffer's storage, as a tensor.
Tensor as_operand(const Tensor& buffer, const Plan::Operand& operand);

}  // namespace parton
