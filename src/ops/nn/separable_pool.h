// Pooling one axis after another, so that neighbouring windows share their work and fill vectors.
#pragma once

#include "ops/nn/pool.h"

namespace parton::ops {

/// Computes the pooling and returns true, unless its windows are too few in a row or too far apart,
/// one of them is empty, or it is a p-norm.
bool try_pooling_by_axis(const Pool& pool, const KernelArgs& args);

}  // namespace parton::ops
