// Reads a subgraph of core operators into a schedule.
#pragma once

#include <parton/backend.h>

#include "generator/schedule.h"

namespace parton::opencl {

/// Whether kernels can handle the types and sizes of any node's inputs and outputs.
Verdict can_hold_tensors_of(const Node& node);
/// Whether import_graph() can read the node.
Verdict can_import(const Node& node);

/// Returns the tables of constants, which the steps read as inputs after the request's.
Tensors import_graph(const CompileRequest& request, Schedule& schedule);

}  // namespace parton::opencl
