#include "runtime/weights.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "graph/shape_rule.h"
#include "partition/launch.h"
#include "tensor/dispatch/eager.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

Tensors weights_of(const Plan::Task& task, const Tensors& tensors) {
  Tensors weights(task.inputs().size());
  for (int i = 0; i < std::ssize(weights); ++i) {
    const Plan::Operand& input = task.inputs()[i];
    if (task.node.is_constant_input(i)) weights[i] = as_operand(tensors[input.buffer], input);
  }
  return weights;
}

Tensors compute_fold(const Plan::Task& task, const Tensors& inputs) {
  const Node& node = task.node;
  if (task.recipe) return run_recipe(*task.recipe, node, inputs);
  try {
    return run_eagerly(*node.kernel(), inputs, node.output_specs(), task.training);
  } catch (const Error& error) {
    rethrow_at({location_of(node), error.what()});
  }
}

// Through derive_once, plans for other shapes get the same tensors, and so the same packed weights.
void fold(const Plan::Task& task, Tensors& tensors) {
  const Tensors inputs = weights_of(task, tensors);
  Tensors results;
  for (int i = 0; i < task.node.num_outputs(); ++i) {
    GraphKey key;
    key.add(task.node);
    key.add(task.training);
    key.add(i);
    tensors[task.outputs()[i].buffer] = derive_once(std::move(key).take(), inputs, [&] {
      if (results.empty()) results = compute_fold(task, inputs);
      return results[i];
    });
  }
}

}  // namespace

Tensor as_operand(const Tensor& buffer, const Plan::Operand& operand) {
  return make_tensor({.spec = operand.spec, .storage = storage_of(buffer)});
}

PlanWeights::PlanWeights(const Plan& plan, const std::vector<Binding>& bindings,
                         const Tensors& arguments, const PlanWeights* previous)
    : tensors(plan.buffers.size()), executables(plan.tasks.size()) {
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    if (buffer.kind == Plan::Buffer::Kind::literal) tensors[i] = buffer.literal;
    if (buffer.kind != Plan::Buffer::Kind::weight) continue;
    const Binding& binding = bindings[buffer.binding];
    const Tensor weight = binding.is_argument() ? arguments[binding.argument] : binding.weight();
    tensors[i] = make_tensor({.spec = spec_of(weight), .storage = storage_of(weight)});
    require(tensors[i].spec().num_bytes() == buffer.bytes, "a parameter was cast during a call");
  }
  for (const Plan::Task& task : plan.folds) fold(task, tensors);

  const auto is_unchanged = [&](const Plan::Operand& input) {
    const Tensor& now = tensors[input.buffer];
    return !now.defined() || now.impl().storage == previous->tensors[input.buffer].impl().storage;
  };
  for (std::size_t i = 0; i < plan.tasks.size(); ++i) {
    const Plan::Task& task = plan.tasks[i];
    if (!task.recipe) continue;
    executables[i] = previous != nullptr && std::ranges::all_of(task.inputs(), is_unchanged)
                         ? previous->executables[i]
                         : prepare_recipe(*task.recipe, task.node, weights_of(task, tensors));
  }
}

}  // namespace parton
