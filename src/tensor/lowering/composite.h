// The kernel and the gradient that an operator gets from its lowering.
#pragma once

#include <parton/operator.h>

namespace parton {

/// Runs the operator's lowering at once on the default kernels. Any new states follow the outputs.
Tensors run_lowering(const Operator& op, const Tensors& inputs, bool training,
                     std::uint64_t random_key);

/// The gradient of the operator's lowering, or nothing if it has no lowering. `args.outputs` may be
/// empty, and are then computed again.
std::optional<Tensors> gradient_of_lowering(const Operator& op, const GradientArgs& args);

}  // namespace parton
