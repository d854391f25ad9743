// Builds a subgraph's kernels for its device, and launches them.
#pragma once

#include <memory>

#include <parton/recipe.h>

#include "driver/binaries.h"

namespace parton::opencl {

/// With `stored`, it builds from those binaries alone, and returns null if one is missing. It also
/// returns null if a kernel has more arguments than the device takes, which the fusion budget
/// should prevent.
std::unique_ptr<Recipe> make_recipe(const CompileRequest& request,
                                    const Binaries* stored = nullptr);

}  // namespace parton::opencl
