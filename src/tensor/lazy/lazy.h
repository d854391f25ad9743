#pragma once

#include <cstdint>
#include <memory>

#include "tensor/lazy/accelerator.h"

namespace parton {

/// Like run_eagerly(), but appends the operator to the pending graph. Scalars and the random key
/// become inputs of that graph, and states get pending values. So the graph is pure, and the next
/// training step finds it in the cache.
Tensors run_lazily(Accelerator& accelerator, const std::shared_ptr<const Operator>& op,
                   const Tensors& inputs, const TensorSpecs& outputs, bool training,
                   std::uint64_t random_key);

}  // namespace parton
