// The one dispatch point: an operator runs now, or joins a pending graph or a trace.
#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/control.h"
#include "graph/overrides.h"
#include "graph/shape_rule.h"
#include "tensor/autograd/tape.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/dispatch/ranks.h"
#include "tensor/dispatch/shape_tensors.h"
#include "tensor/lazy/lazy.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

TensorSpecs unknown_outputs(int count, const TensorSpecs& inputs) {
  return TensorSpecs(count, {Shape::unknown(), inputs.at(0).dtype});
}

// The condition of a branch, if it follows from the shapes that are being traced.
const Tensor* known_condition(const Node& node, const Tensors& inputs) {
  const ControlOperator* const control = as_control(node);
  const std::optional<int> input = control != nullptr ? control->deciding_input() : std::nullopt;
  const bool is_known =
      input && inputs[*input].impl().shape_value && !has_guessed_shape(inputs[*input]);
  return is_known ? &inputs[*input] : nullptr;
}

// Runs a shape rule, which also settles the parameters among the inputs.
TensorSpecs infer_from(const Tensors& inputs, std::string_view op, int num_outputs,
                       FunctionRef<TensorSpecs(TensorSpecs&)> rule) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require(inputs[i].defined(), "{}: input {} is an undefined tensor", op, i);
  }
  TensorSpecs specs = specs_of(inputs);
  TensorSpecs outputs;
  try {
    outputs = rule(specs);
  } catch (const Error&) {
    if (is_out_of_memory() || std::ranges::none_of(inputs, has_guessed_shape)) throw;
    return unknown_outputs(num_outputs, specs);  // The real shapes may fit.
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor::Impl& input = inputs[i].impl();
    if (input.cell && !input.spec.shape.is_known()) input.cell->settle(specs[i].shape);
  }
  return outputs;
}

// Arithmetic on constants is done at once even in a trace, so its values can be read there.
bool can_run_ahead(const Operator& op, const Tensors& inputs) {
  const Behavior behavior = op.behavior(true);
  return !inputs.empty() && !behavior.random && !behavior.updates_state &&
         std::ranges::all_of(inputs, [](const Tensor& input) {
           return input.impl().trace == 0 && !input.impl().origin;
         });
}

Tensors run_and_record(const std::shared_ptr<const Operator>& op, const Tensors& inputs,
                       const TensorSpecs& specs, const ShapeValues& values) {
  if (!values.outputs.empty())
    return placed(as_tensors(values.outputs, specs), placement_of(inputs));
  // A pending graph holds no values, so it gets the literal shapes of the lowering.
  if (!values.inputs.empty() && !op->shape_inputs().empty()) {
    std::vector<GraphInput> known;
    for (const Tensor& input : inputs)
      known.push_back({spec_of(input), false, values.inputs[known.size()]});
    if (const auto lowering = lowering_of(*op, known, training_mode()))
      return invoke(*lowering, inputs);
  }
  if (const auto* const dynamic = dynamic_cast<const DynamicOperator*>(op.get())) {
    Tensors outputs = dynamic->evaluate(inputs);
    require(outputs.size() == specs.size(), "{} gave {} outputs, expected {}", op->schema().name,
            outputs.size(), specs.size());
    return outputs;
  }
  const bool training = training_mode();
  if (const Collective* const collective =
          has_other_ranks() ? as_collective(op.get(), training) : nullptr) {
    return collective->evaluate_across_ranks(inputs);
  }
  const bool random = op->behavior(training).random;
  const std::uint64_t key = random ? draw_random_key() : 0;
  const Device::Impl* const placement = placement_of(inputs);
  Accelerator* const accelerator = accelerator_for(placement);
  Tensors outputs =
      placed(accelerator != nullptr ? run_lazily(*accelerator, op, inputs, specs, training, key)
                                    : run_eagerly(*op, inputs, specs, training, key),
             placement);
  if (!recording_mode()) return outputs;
  return record_operator(op, inputs, std::move(outputs), training,
                         random ? key_tensor(key) : Tensor());
}

}  // namespace

Tensors invoke_node(const Node& node, const Tensors& inputs) {
  Trace* const trace = Trace::current();
  if (trace == nullptr && node.subgraph() != nullptr) {
    const Symbol& body = node.subgraph()->body;
    return invoke(body, Tensors(inputs.begin(), inputs.begin() + std::ssize(body.inputs())));
  }
  if (const Tensor* const condition = trace != nullptr ? known_condition(node, inputs) : nullptr) {
    trace->guard_shape_of(*condition);
    return as_control(node)->evaluate(inputs);
  }
  ShapeValues values{shape_values_of(node.kernel().get(), inputs)};
  const TensorSpecs outputs =
      infer_from(inputs, node.op(), node.num_outputs(), [&](TensorSpecs& specs) {
        const bool may_not_know = as_dynamic(node) != nullptr && !specs.empty() &&
                                  std::ranges::all_of(specs, &Shape::is_known, &TensorSpec::shape);
        std::optional<TensorSpecs> known = infer_node(node, specs, !may_not_know, values);
        return known ? std::move(*known) : unknown_outputs(node.num_outputs(), specs);
      });
  std::string block = join_path(current_site.block, location_of(node));
  if (trace != nullptr) {
    const Node named = node.with_name(join_path(current_site.block, node.name()));
    return with_shape_values(trace->record(named.with_block(std::move(block)), inputs, outputs),
                             values.outputs);
  }
  const SiteScope site({std::move(block), current_site.backward});
  try {
    return run_and_record(node.kernel(), inputs, outputs, values);
  } catch (const Error& error) {
    rethrow_at({location_of(node), error.what()});
  }
}

Tensors invoke(std::string_view op, const Tensors& inputs, const Options& attrs) {
  // Gradients and lowerings are written for the built-in operators.
  const bool is_built_in = current_site.backward || current_site.lowering;
  std::shared_ptr<const Operator> created =
      Operator::create(is_built_in ? op : overridden(op), attrs);
  check_input_count(*created, inputs.size());
  ShapeValues values{shape_values_of(created.get(), inputs)};
  const TensorSpecs outputs =
      infer_from(inputs, op, created->num_outputs(),
                 [&](TensorSpecs& specs) { return infer_outputs(*created, specs, values.inputs); });
  values.outputs = shape_values_from(*created, inputs, values.inputs, outputs);
  Trace* const trace = Trace::current();
  if (trace == nullptr || can_run_ahead(*created, inputs)) {
    return run_and_record(created, inputs, outputs, values);
  }
  std::string name = Trace::name_for(created->schema().name);
  const Node node =
      Node::apply(std::move(created), std::move(name), std::vector<Value>(inputs.size()));
  return with_shape_values(trace->record(node.with_block(current_site.block), inputs, outputs),
                           values.outputs);
}

Tensors invoke(const Symbol& graph, const Tensors& inputs) {
  return evaluate(graph, inputs, [](const Node&, const Tensors&, const Tensors&) {});
}

Tensors evaluate(const Symbol& graph, const Tensors& inputs,
                 FunctionRef<void(const Node&, const Tensors&, const Tensors&)> observe) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the graph takes {} inputs ({}), but got {}", graph.inputs().size(),
         join(graph.input_names()), inputs.size());
  }
  require_known_operators(graph);
  std::vector<int> readers_left(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs()) ++readers_left[input.node];
  }
  for (const Value output : graph.outputs()) ++readers_left[output.node];

  std::vector<Tensors> results;
  const auto take = [&](const std::vector<Value>& values) {
    Tensors tensors;
    for (const Value value : values) {
      tensors.push_back(results[value.node][value.output]);
      if (--readers_left[value.node] == 0) results[value.node].clear();
    }
    return tensors;
  };
  std::size_t next_input = 0;
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) {
      results.push_back({inputs[next_input++]});
      continue;
    }
    const Tensors node_inputs = take(node.inputs());
    results.push_back(invoke_node(node, node_inputs));
    observe(node, node_inputs, results.back());
  }
  return take(graph.outputs());
}

}  // namespace parton
