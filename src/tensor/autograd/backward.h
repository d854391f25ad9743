#pragma once

#include <parton/autograd.h>

#include "tensor/autograd/tape.h"

namespace parton {

/// autograd::grad() without its checks, so that it also works on traced tensors. A gradient that
/// is zero comes back undefined.
Tensors gradients_of(const Tensors& heads, const Tensors& variables,
                     const autograd::BackwardOptions& options);

}  // namespace parton
