// From floats to 8-bit codes, where no layer's epilogue does that. Matrices have dense rows.
#pragma once

#include "program.h"

namespace parton::hpu {

/// `values` and `codes` are matrices of one shape.
void add_quantization(Program& program, const View& values, Quantization to, const View& codes);
/// From dense images in planes to dense ones that are channels-last.
void add_plane_quantization(Program& program, const View& images, Quantization to,
                            const View& codes);

/// NarrowIsa::round_row for each row.
void add_row_rounding(Program& program, const View& values, const View& codes, const View& scales,
                      const View& zero_points);
/// NarrowIsa::round_groups for each row.
void add_group_rounding(Program& program, const View& values, Index group_size, const View& groups);

}  // namespace parton::hpu
