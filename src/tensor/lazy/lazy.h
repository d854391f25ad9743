#pragma once

#include <cstdint>
#include <memory>

#include "tensor/lazy/accelerator.h"

namespace parton {

/// run_eagerly()'s counterpart on a device. Scalars and the random key become inputs of the pending
/// graph, and states get pending values, so the graph is a pure function that can be met again.
Tensors run_lazily(Accelerator& accelerator, const std::shared_ptr<const Operator>& op,
                   const Tensors& inputs, const TensorSpecs& outputs, bool training,
                   std::uint64_t random_key);

}  // namespace parton
