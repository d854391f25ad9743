// From core operators to the typed graph.
#pragma once

#include <parton/recipe.h>

#include "graph/graph.h"

namespace parton::hpu {

/// Whether a cast is from a 16-bit float to float32.
bool widens_16_bits(const Node& cast);

/// Whether import_graph() knows the operator.
bool can_import(std::string_view op);

/// Without `weights_are_fixed`, nothing is computed from weights ahead of the launches.
Graph import_graph(const CompileRequest& request, bool weights_are_fixed);

/// `convolution` is a core convolution, quantized or not.
Geometry convolution_geometry(const Node& convolution);

}  // namespace parton::hpu
