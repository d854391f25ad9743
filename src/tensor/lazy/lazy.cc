#include "tensor/lazy/lazy.h"

#include "base/dtype.h"
#include "graph/analysis.h"
#include "graph/pure.h"
#include "tensor/autograd/tape.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/site.h"
#include "tensor/lazy/pending.h"

namespace parton {
namespace {

Tensor scalar_tensor(double value, DType dtype) {
  return Tensor::create({{}, dtype}, [&](void* element) {
    convert_elements(&value, DType::float64, element, dtype, 1);
  });
}

}  // namespace

Tensors run_lazily(Accelerator& accelerator, const std::shared_ptr<const Operator>& op,
                   const Tensors& inputs, const TensorSpecs& outputs, bool training,
                   std::uint64_t random_key) {
  const Behavior behavior = op->behavior(training);
  // An operator without inputs runs at once, as does a view of a computed tensor. Their results
  // enter the graph as inputs.
  if (inputs.empty() || outputs.empty() || (behavior.passes_input && !is_pending(inputs[0]))) {
    return run_eagerly(*op, inputs, outputs, training, random_key);
  }
  const Invocation invocation{&op->schema(), training, current_site.backward};
  // A scalar becomes a tensor only in these types. Narrower ones would round it.
  const bool is_real = inputs[0].dtype() == DType::float32 || inputs[0].dtype() == DType::float64;
  if (const std::optional<TensorForm> form = is_real ? op->tensor_form() : std::nullopt) {
    Tensors operands = inputs;
    operands.insert(form->scalar_first ? operands.begin() : operands.end(),
                    scalar_tensor(form->scalar, inputs[0].dtype()));
    return append_pending(accelerator, Operator::create(form->op), invocation, operands, outputs);
  }
  if (!behavior.random && !behavior.updates_state && behavior == op->behavior(false)) {
    return append_pending(accelerator, op, invocation, inputs, outputs);
  }
  Tensors operands = inputs;
  if (behavior.random) operands.push_back(key_tensor(random_key));
  TensorSpecs specs = outputs;
  for (const int state : updated_inputs(*op, behavior)) {
    specs.push_back(spec_of(inputs[state]));
  }
  return update_states(
      *op, behavior, inputs,
      append_pending(accelerator, as_pure_function(*op, training), invocation, operands, specs));
}

}  // namespace parton
