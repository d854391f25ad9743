// Kernels that reduce or normalize each row of a matrix from as_rows().
#pragma once

#include "program.h"

namespace parton::hpu {

/// Of the input times `factor`, which is one element.
void add_softmax(Program& program, bool logarithm, const View& input, const View& factor,
                 const View& output);
/// `output` has one column: each row's sum over `divisor`.
void add_row_sums(Program& program, const View& input, double divisor, const View& output);
/// One element of each row, by a dense vector of indices, which are clipped to the row.
void add_pick(Program& program, const View& input, const View& indices, const View& output);
/// `gamma` and `beta` are dense, or empty. `epsilon` is one element.
void add_layer_norm(Program& program, const View& input, const View& gamma, const View& beta,
                    const View& epsilon, const View& output);

}  // namespace parton::hpu
