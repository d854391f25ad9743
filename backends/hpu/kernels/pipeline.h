// Running a chain of layers a few lines at a time, so that the images between them stay in cache.
#pragma once

#include "program.h"

namespace parton::hpu {

/// Joins each run of line kernels whose large results only the next one reads. Every pixel is
/// computed as it would be alone, so no bit changes.
void form_pipelines(Program& program);

}  // namespace parton::hpu
