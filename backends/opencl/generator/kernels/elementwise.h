// Kernels that compute nothing but their epilogue.
#pragma once

#include <optional>

#include "generator/step.h"

namespace parton::opencl {

/// A work-item for each element.
Step elementwise_step(Index count);

/// A step whose result is `x`, if that is a load that neighbouring work-items could not coalesce.
std::optional<Step> transposition_step(const Expr& x, Index count, const Target& target);

}  // namespace parton::opencl
