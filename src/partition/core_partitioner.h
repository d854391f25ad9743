// Compiling for a backend that takes core operators.
#pragma once

#include <memory>

#include <parton/backend.h>

#include "partition/device_checks.h"

namespace parton {

/// Lowers the request's subgraph and passes the result to `compile`. The recipe's kernels() refer
/// to the nodes of the subgraph as it was written. Returns null if the backend does not take every
/// lowered node, or `compile` gives no recipe.
std::unique_ptr<Recipe> compile_lowered(
    const CorePartitioner& partitioner, const CompileRequest& request,
    FunctionRef<std::unique_ptr<Recipe>(const CompileRequest&)> compile);

/// The checks that compile_lowered() removed from a device's recipe, or null if there are none.
const DeviceChecks* device_checks_of(const Recipe& recipe);

}  // namespace parton
