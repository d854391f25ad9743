#include "tensor/dispatch/eager.h"

#include <algorithm>
#include <optional>

#include <parton/threads.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "graph/graph_key.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/placement.h"
#include "tensor/lowering/composite.h"
#include "tensor/values/cell.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

Node lone_node(const Operator& op, std::span<const TensorView> views) {
  std::vector<GraphInput> inputs;
  for (const TensorView& view : views) inputs.push_back({view.spec});
  const std::shared_ptr<const Operator> borrowed(std::shared_ptr<void>(), &op);
  const Node node =
      Node::apply(borrowed, name_of_node(op.schema().name), std::vector<Value>(views.size()));
  return inferred_alone(node.with_sequence(1), inputs);
}

// Lets a device recognize a result that it has uploaded before: see KnownConstants.
void note_formula(const Operator& op, bool training, const Tensors& results) {
  if (RemoteMemory::first() == nullptr || results.size() != 1) return;
  GraphKey key;
  key.add(op.schema().name);
  key.add(op.attrs());
  key.add(training);
  results[0].impl().storage->set_formula(std::move(key).take());
}

}  // namespace

void run_kernel(const Operator& op, const KernelArgs& args) {
  const auto is_empty = [](const TensorView& view) { return view.size() == 0; };
  if (args.new_states.empty() && std::ranges::all_of(args.outputs, is_empty)) return;
  const CpuScope here;  // A kernel may compute with other operators.
  try {
    compute_widened(op, args);
  } catch (...) {
    // A check's message names the user's input, and the user never called the check itself.
    if (find_check(op.schema().name) != nullptr && !is_out_of_memory()) throw;
    rethrow_saying(fmt::format("{}: {}", op.schema().name, current_exception_text()));
  }
}

Tensors run_eagerly(const Operator& op, const Tensors& inputs, const TensorSpecs& outputs,
                    bool training, std::uint64_t random_key) {
  const Behavior behavior = op.behavior(training);
  if (behavior.passes_input) {
    return {make_tensor({.spec = outputs[0],
                         .storage = storage_of(inputs[0]),
                         .is_weight = inputs[0].impl().is_weight})};
  }
  Tensors results;
  // The lowering's own results need no copy. An observer wants to see one kernel, though.
  if (current_observer == nullptr && dynamic_cast<const LoweredOperator*>(&op) != nullptr) {
    results = run_lowering(op, inputs, training, random_key);
  } else {
    EagerCall call(op, inputs, outputs, training, random_key);
    call.run();
    results = std::move(call.results);
    if (inputs.empty() && !behavior.random) note_formula(op, training, results);
  }
  return update_states(op, behavior, inputs, std::move(results));
}

EagerCall::EagerCall(const Operator& op, const Tensors& inputs, const TensorSpecs& outputs,
                     bool training, std::uint64_t random_key, const std::vector<bool>& donated)
    : op_(op) {
  const TensorSpecs input_specs = specs_of(inputs);
  const std::vector<int> states = updated_inputs(op, op.behavior(training));
  views_.reserve(inputs.size() + outputs.size() + states.size());
  for (const Tensor& input : inputs) {
    views_.push_back({storage_of(input)->data(), input_specs[views_.size()]});
  }
  const std::vector<Reuse> reuses = donated.empty() ? std::vector<Reuse>() : op.reusable_inputs();
  const auto add_result = [&](const TensorSpec& spec) {
    const auto reuse = std::ranges::find(reuses, std::ssize(results), &Reuse::output);
    const bool is_in_place = reuse != reuses.end() && donated[reuse->input];
    std::shared_ptr<Storage> storage = is_in_place ? storage_of(inputs[reuse->input])
                                                   : std::make_shared<Storage>(spec.num_bytes());
    if (is_in_place) reused_.push_back(storage.get());
    views_.push_back({storage->data(), spec});
    results.push_back(make_tensor({.spec = spec, .storage = std::move(storage)}));
  };
  for (const TensorSpec& spec : outputs) add_result(spec);
  for (const int state : states) add_result(input_specs.at(state));

  const int threads = num_threads();
  if (const std::size_t bytes = op.scratch_bytes(input_specs, outputs, threads)) {
    scratch_.emplace(bytes);
  }
  const std::span<const TensorView> all = views_;
  args_ = {.inputs = all.first(inputs.size()),
           .outputs = all.subspan(inputs.size(), outputs.size()),
           .new_states = all.last(states.size()),
           .scratch = scratch_ ? scratch_->data() : nullptr,
           .num_threads = threads,
           .training = training,
           .random_key = random_key};
}

void EagerCall::run() {
  for (Storage* const storage : reused_) storage->renew();
  const auto work = [&] { run_kernel(op_, args_); };
  const CpuScope here;
  current_observer == nullptr ? work() : observe_kernel(lone_node(op_, args_.inputs), args_, work);
}

Tensors update_states(const Operator& op, const Behavior& behavior, const Tensors& inputs,
                      Tensors results) {
  if (!behavior.updates_state) return results;
  const std::vector<int> states = op.state_inputs();
  const std::size_t outputs = results.size() - states.size();
  for (std::size_t i = 0; i < states.size(); ++i) {
    const std::shared_ptr<Cell>& cell = inputs[states[i]].impl().cell;
    if (cell)
      cell->blend(placed(results[outputs + i], placement_of(inputs)), behavior.state_momentum);
  }
  results.resize(outputs);
  return results;
}

}  // namespace parton
