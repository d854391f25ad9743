// The generator's entry: from a subgraph of core operators to kernels in OpenCL C.
#pragma once

#include <vector>

#include <parton/recipe.h>

#include "generator/source.h"

namespace parton::opencl {

struct Plan {
  std::vector<Buffer> buffers{};
  std::vector<Kernel> kernels{};           ///< In the order in which they run.
  std::vector<KernelInfo> descriptions{};  ///< One for each kernel.
  Tensors tables{};  ///< The constants that a launch needs after the request's inputs.
  std::size_t scratch_bytes = 0;
  std::vector<Reuse> reuses{};
};

Plan make_plan(const CompileRequest& request, const Target& target);

}  // namespace parton::opencl
