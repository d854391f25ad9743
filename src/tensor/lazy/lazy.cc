#include "tensor/lazy/lazy.h"

#include "base/dtype.h"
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
  // What is made from nothing is data, like a batch, and a view of data is data too.
  if (inputs.empty() || outputs.empty() || (behavior.passes_input && !is_pending(inputs[0]))) {
    return run_eagerly(*op, inputs, outputs, training, random_key);
  }
  std::shared_ptr<const Operator> pure = op;
  Tensors operands = inputs;
  TensorSpecs specs = outputs;
  const std::vector<int> states = behavior.updates_state ? op->state_inputs() : std::vector<int>();
  // In other types, a tensor could not hold all that the operator uses of its scalar.
  const bool is_real = inputs[0].dtype() == DType::float32 || inputs[0].dtype() == DType::float64;
  if (const std::optional<TensorForm> form = is_real ? op->tensor_form() : std::nullopt) {
    pure = Operator::create(form->op);
    operands.insert(form->scalar_first ? operands.begin() : operands.end(),
                    scalar_tensor(form->scalar, inputs[0].dtype()));
  } else if (behavior.random || behavior.updates_state || behavior != op->behavior(false)) {
    pure = as_pure_function(*op, training);
    if (behavior.random) operands.push_back(key_tensor(random_key));
    for (const int state : states) specs.push_back(spec_of(inputs[state]));
  }
  Tensors results = append_pending(
      accelerator, pure, {&op->schema(), training, current_site.backward}, operands, specs);
  return update_states(*op, behavior, inputs, std::move(results));
}

}  // namespace parton
