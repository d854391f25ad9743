#pragma once

#include "partition/step.h"
#include "partition/step_report.h"

namespace parton {

/// Runs a graph that has specs on the default kernels, and each of the named subgraphs on its
/// recipe too, from the same values. Throws for the first whose results differ. Seeded values stand
/// in for the samples of which only the spec is known.
void verify_subgraphs(const BoundGraph& bound, const Samples& samples, const NameSet& names);

}  // namespace parton
