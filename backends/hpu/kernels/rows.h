// Kernels that reduce or normalize each row of a matrix from as_rows().
#pragma once

#include "program.h"

namespace parton::hpu {

/// The softmax of the input times `factor`, which is one element.
void add_softmax(Program& program, bool logarithm, const View& input, const View& factor,
                 const View& output);
/// `output` has one column: each row's sum over `divisor`.
void add_row_sums(Program& program, const View& input, double divisor, const View& output);
/// `gamma` and `beta` are dense.
void add_layer_norm(Program& program, const View& input, const View& gamma, const View& beta,
                    float epsilon, const View& output);
void add_rms_norm(Program& program, const View& input, const View& gamma, float epsilon,
                  const View& output);

// The inputs of these are float32 or int64, and positions are int64.
/// `function` is add, multiply, maximum or minimum, and `output` has one column.
void add_row_reduction(Program& program, Function function, const View& input, const View& output);
void add_running_sums(Program& program, const View& input, const View& output);
void add_argmax(Program& program, const View& input, const View& output);
/// Gives the first positions of the sorted order, as many as `output` has columns.
void add_argsort(Program& program, bool descending, const View& input, const View& output);

}  // namespace parton::hpu
