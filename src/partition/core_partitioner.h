// Compiling for a backend that takes core operators.
#pragma once

#include <memory>

#include <parton/backend.h>

#include "partition/device_checks.h"

namespace parton {

/// Lowers the request's subgraph and gives that to `compile`. The recipe's kernels speak of the
/// nodes of the given subgraph. Null if the backend does not take all that it lowers to, or
/// `compile` gives no recipe.
std::unique_ptr<Recipe> compile_lowered(
    const CorePartitioner& partitioner, const CompileRequest& request,
    FunctionRef<std::unique_ptr<Recipe>(const CompileRequest&)> compile);

/// The checks that were taken out of such a recipe for a device, or null if there are none.
const DeviceChecks* device_checks_of(const Recipe& recipe);

}  // namespace parton
