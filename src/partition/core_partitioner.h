// Compiling for a backend that takes core operators.
#pragma once

#include <memory>

#include <parton/backend.h>

namespace parton {

/// Lowers the request's subgraph and compiles that. The recipe's kernels speak of the nodes of the
/// given subgraph. Null if the backend does not take all that it lowers to, or gives no recipe.
std::unique_ptr<Recipe> compile_lowered(const CorePartitioner& partitioner,
                                        const CompileRequest& request);

}  // namespace parton
