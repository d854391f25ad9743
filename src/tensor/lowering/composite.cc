#include "tensor/lowering/composite.h"

#include <algorithm>
#include <cstring>

#include <parton/ops.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/autograd/gradient_sum.h"
#include "tensor/autograd/tape.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/observer.h"
#include "tensor/dispatch/shape_tensors.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

std::optional<Symbol> lowering_for(const Operator& op, const Tensors& inputs, bool training) {
  std::vector<GraphInput> described;
  for (const Tensor& input : inputs) described.push_back({spec_of(input)});
  if (const std::vector<int> read = op.shape_inputs(); !read.empty()) {
    const std::vector<ShapeValue> values = shape_values_of(&op, inputs);
    for (const int input : read) described[input].value = values[input];
  }
  return lowering_of(op, described, training);
}

// Every value of the lowering. Those that are the operator's outputs are not computed again.
std::vector<Tensors> values_of(const Symbol& lowering, const GradientArgs& args) {
  std::vector<Tensors> values(lowering.nodes().size());
  for (std::size_t i = 0; i < lowering.inputs().size(); ++i) {
    values[lowering.inputs()[i]] = {i < args.inputs.size() ? args.inputs[i] : args.random_key};
  }
  for (std::size_t i = 0; i < args.outputs.size(); ++i) {
    const Node& last = lowering.producer(lowering.outputs()[i]);
    if (!last.is_variable() && last.num_outputs() == 1) values[last.index()] = {args.outputs[i]};
  }
  for (const Node& node : lowering.nodes()) {
    if (!values[node.index()].empty()) continue;
    values[node.index()] = invoke_node(node, outputs_at(values, node.inputs()));
  }
  return values;
}

// For each node, whether a floating-point path leads to it from an input that needs a gradient.
std::vector<bool> on_gradient_paths(const Symbol& lowering, const std::vector<bool>& needed) {
  std::vector<bool> on_path(lowering.nodes().size());
  for (std::size_t i = 0; i < needed.size(); ++i) on_path[lowering.inputs()[i]] = needed[i];
  for (const Node& node : lowering.nodes()) {
    for (const Value input : node.inputs()) {
      if (on_path[input.node] && is_floating(lowering.spec_of(input).dtype)) {
        on_path[node.index()] = true;
      }
    }
  }
  return on_path;
}

// The graph's nodes have their specs already, so nothing is inferred again.
Tensors run_kernels(const Symbol& graph, const Tensors& operands) {
  std::vector<int> last_reader(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs()) last_reader[input.node] = node.index();
  }
  for (const Value output : graph.outputs()) last_reader[output.node] = -1;
  std::vector<Tensors> values(graph.nodes().size());
  for (std::size_t i = 0; i < operands.size(); ++i) values[graph.inputs()[i]] = {operands[i]};
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) continue;
    try {
      values[node.index()] = run_eagerly(*node.kernel(), outputs_at(values, node.inputs()),
                                         node.output_specs(), false);
      // The user did not write this operator, so the message drops its name.
    } catch (const Error& error) {
      const std::string problem = error.what();
      rethrow_saying(problem.starts_with(node.op() + ": ") ? problem.substr(node.op().size() + 2)
                                                           : problem);
    }
    for (const Value input : node.inputs()) {
      if (last_reader[input.node] == node.index()) values[input.node].clear();
    }
  }
  return outputs_at(values, graph.outputs());
}

// The caller puts the operator's name before an error.
Tensors evaluate_lowering(const Operator& op, const Tensors& inputs, bool training,
                          std::uint64_t random_key) {
  const ObserverPause unobserved;
  const std::optional<Symbol> lowering = lowering_for(op, inputs, training);
  if (!lowering) fail("it has neither a kernel nor a lowering");
  Tensors operands;
  for (const Tensor& input : inputs) {
    operands.push_back(make_tensor({.spec = spec_of(input), .storage = storage_of(input)}));
  }
  if (op.behavior(training).random) operands.push_back(key_tensor(random_key));
  return run_kernels(*lowering, operands);
}

}  // namespace

Tensors run_lowering(const Operator& op, const Tensors& inputs, bool training,
                     std::uint64_t random_key) {
  return with_context([&] { return op.schema().name; },
                      [&] { return evaluate_lowering(op, inputs, training, random_key); });
}

std::optional<Tensors> gradient_of_lowering(const Operator& op, const GradientArgs& args) {
  const std::optional<Symbol> lowering = lowering_for(op, args.inputs, args.training);
  if (!lowering) return std::nullopt;
  const SiteScope site({current_site.block, current_site.backward, /*lowering=*/true});
  const std::vector<Tensors> values = values_of(*lowering, args);
  const std::vector<bool> on_path = on_gradient_paths(*lowering, args.needed);
  std::map<Value, GradientSum> sums;
  for (std::size_t i = 0; i < args.output_grads.size(); ++i) {
    sums[lowering->outputs()[i]].add(args.output_grads[i]);
  }
  for (auto node = lowering->nodes().rbegin(); node != lowering->nodes().rend(); ++node) {
    if (node->is_variable() || !on_path[node->index()]) continue;
    const Tensors& outputs = values[node->index()];
    Tensors output_grads;
    for (int i = 0; i < node->num_outputs(); ++i) {
      output_grads.push_back(sums[{node->index(), i}].value());
    }
    if (std::ranges::none_of(output_grads, &Tensor::defined)) continue;
    for (int i = 0; i < node->num_outputs(); ++i) {
      if (!output_grads[i].defined()) output_grads[i] = zeros_like(outputs[i].detach());
    }
    std::vector<bool> needed;
    for (const Value input : node->inputs()) {
      needed.push_back(on_path[input.node] && is_floating(lowering->spec_of(input).dtype));
    }
    const Tensors terms = gradient_widened(
        *node->kernel(),
        {outputs_at(values, node->inputs()), outputs, output_grads, needed, false, {}});
    for (std::size_t i = 0; i < std::min(terms.size(), needed.size()); ++i) {
      if (needed[i]) sums[node->inputs()[i]].add(terms[i]);
    }
  }
  Tensors gradients;
  for (std::size_t i = 0; i < args.inputs.size(); ++i) {
    gradients.push_back(sums[{lowering->inputs()[i]}].value());
  }
  return gradients;
}

Tensors Operator::gradient(const GradientArgs& args) const {
  std::optional<Tensors> gradients = gradient_of_lowering(*this, args);
  if (!gradients) fail("it has none");
  return std::move(*gradients);
}

void LoweredOperator::compute(const KernelArgs& args) const {
  Tensors inputs;
  for (const TensorView& input : args.inputs) inputs.push_back(borrowed(input));
  const Tensors results = evaluate_lowering(*this, inputs, args.training, args.random_key);
  auto result = results.begin();
  for (const std::span<const TensorView> views : {args.outputs, args.new_states}) {
    for (const TensorView& view : views) {
      const Tensor elements = converted(*result++, view.spec.dtype);
      if (view.size() > 0) std::memcpy(view.data, elements.data(), view.spec.num_bytes());
    }
  }
}

}  // namespace parton
