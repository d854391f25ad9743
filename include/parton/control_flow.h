// Loops, branches and shapes that depend on data, in a form that a hybridized forward can hold.
// Eagerly they are plain loops and branches. In a trace, each function is called once, and becomes
// a graph inside MXNet's _foreach, _while_loop or _cond. A function may capture any tensor or
// block.
#pragma once

#include <cstdint>

#include <parton/tensor.h>

namespace parton {

/// The result of one iteration, or of the whole loop.
struct LoopResult {
  Tensors outputs{};  ///< For the whole loop, those of all steps along a new first axis.
  Tensors states{};   ///< Their shapes and types must not change from step to step.
};

/// Calls `step` for each position along the first axis of `data`, which must not be empty. `items`
/// holds that slice of each tensor, which for a vector has shape (1).
PARTON_API LoopResult foreach (
    FunctionRef<LoopResult(const Tensors& items, const Tensors& states)> step, const Tensors& data,
    const Tensors& states = {});

/// Calls `step` while the one element of `condition` is not 0, at most `max_iterations` times. The
/// outputs always have that many rows: those of steps that did not happen are zero.
PARTON_API LoopResult while_loop(FunctionRef<Tensor(const Tensors& states)> condition,
                                 FunctionRef<LoopResult(const Tensors& states)> step,
                                 const Tensors& states, std::int64_t max_iterations);

/// Runs one branch, by whether the one element of `condition` is not 0. Both must give as many
/// tensors, of the same types. Their shapes may differ.
PARTON_API Tensors cond(const Tensor& condition, FunctionRef<Tensors()> then_branch,
                        FunctionRef<Tensors()> else_branch);

/// The slices of `x` along `axis` whose entry in the vector `mask` is not 0.
PARTON_API Tensor boolean_mask(const Tensor& x, const Tensor& mask, int axis = 0);

}  // namespace parton
