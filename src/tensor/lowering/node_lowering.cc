#include "tensor/lowering/node_lowering.h"

#include <algorithm>
#include <mutex>

#include <fmt/ranges.h>

#include <parton/autograd.h>
#include <parton/lowering.h>

#include "base/error.h"
#include "base/lru_cache.h"
#include "base/process_mutex.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "graph/pure.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/dispatch/shape_tensors.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

constexpr std::size_t max_lowerings = 4096;
constexpr std::size_t most_nodes_of_a_cached_lowering = 256;

struct LoweringCache {
  ProcessMutex mutex;
  LruCache<std::string, std::optional<Symbol>> entries{max_lowerings};
};

std::string lowering_key(const Operator& op, std::span<const GraphInput> inputs, bool training) {
  GraphKey key;
  key.add(op.schema().name);
  key.add(op.attrs());
  key.add(training);
  key.add_all(inputs);
  return std::move(key).take();
}

// What the operator's own lower() gives, in float32 if that is how its kernel computes.
Tensors lower_widened(const Operator& op, const LoweringArgs& args, const TensorSpecs& results) {
  if (op.takes_16_bit_floats()) return op.lower(args);
  Tensors inputs = args.inputs;
  TensorSpecs outputs = args.outputs;
  const bool reads_16_bits = std::ranges::any_of(inputs, is_16_bit, &Tensor::dtype);
  for (Tensor& input : inputs) input = as_dtype(input, widened(input.dtype()));
  for (TensorSpec& output : outputs) output.dtype = widened(output.dtype);
  Tensors lowered = reads_16_bits && is_core_operator(op.schema().name)
                        ? invoke(op.schema().name, inputs, op.attrs())
                        : op.lower({inputs, outputs, args.training, args.random_key});
  for (std::size_t i = 0; i < std::min(lowered.size(), results.size()); ++i) {
    if (is_16_bit(results[i].dtype)) lowered[i] = as_dtype(lowered[i], results[i].dtype);
  }
  return lowered;
}

Tensors lower_operator(const Operator& op, const LoweringArgs& args, const TensorSpecs& results) {
  if (std::ranges::all_of(results, [](const TensorSpec& y) { return y.num_bytes() == 0; })) {
    Tensors nothing;
    for (const TensorSpec& y : results)
      nothing.push_back(Tensor::create(y, [](void* /*elements*/) {}));
    return nothing;
  }
  if (!op.behavior(args.training).passes_input) return lower_widened(op, args, results);
  if (is_core_operator(op.schema().name)) return {};
  const Shape& shape = results[0].shape;
  if (shape == args.inputs[0].shape()) return {args.inputs[0]};
  return invoke("core.reshape", {args.inputs[0]}, {{"shape", shape}});
}

// A trace makes a variable of each tensor with values that it meets.
Symbol with_constants_inlined(const BoundGraph& bound) {
  std::vector<Node> nodes = bound.graph.nodes();
  for (std::size_t i = 0; i < bound.bindings.size(); ++i) {
    if (bound.bindings[i].is_argument()) continue;
    require(!bound.bindings[i].cell, "its lowering reads a parameter that is not among its inputs");
    nodes[bound.graph.inputs()[i]] =
        Node::apply("core.constant", "constant", {}, constant_attrs(bound.bindings[i].constant))
            .with_sequence(1);
  }
  return {std::move(nodes), bound.graph.outputs()};
}

std::optional<Symbol> trace_lowering(const Operator& op, std::span<const GraphInput> inputs,
                                     bool training) {
  const Behavior behavior = op.behavior(training);
  std::vector<GraphInput> variables(inputs.begin(), inputs.end());
  const TensorSpecs outputs = infer_outputs(op, variables);
  TensorSpecs results = outputs;
  for (const int state : updated_inputs(op, behavior)) {
    results.push_back(inputs[state].spec);
  }
  if (behavior.random) variables.push_back({key_spec()});

  const TracePause apart;
  const autograd::ModeScope prediction(false);
  Trace trace;
  const SiteScope site({.lowering = true});
  Tensors operands = add_operands(trace, variables, op.shape_inputs());
  const Tensor key = behavior.random ? operands.back() : Tensor();
  operands.resize(inputs.size());
  const Tensors lowered = lower_operator(op, {operands, outputs, training, key}, results);
  if (lowered.empty()) return std::nullopt;
  require(lowered.size() == results.size(), "its lowering gave {} results, expected {}",
          lowered.size(), results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    require(spec_of(lowered[i]) == results[i], "its lowering gave {} as result {}, expected {}",
            spec_of(lowered[i]), i, results[i]);
  }
  const Symbol graph = with_constants_inlined(trace.finish(lowered).bound);
  for (const Node& node : graph.nodes()) {
    require(!may_have_effects(node) && as_dynamic(node) == nullptr,
            "its lowering uses {}, which has effects or depends on data", node.op());
  }
  return graph.infer_all(variables);
}

template <class T>
std::string as_tuple(const Tensor& elements) {
  return fmt::format("({})", fmt::join(elements.to_vector<T>(), ", "));
}

}  // namespace

Tensors add_operands(Trace& trace, std::span<const GraphInput> inputs,
                     const std::vector<int>& shape_inputs) {
  Tensors operands;
  for (const GraphInput& input : inputs) {
    operands.push_back(trace.add_argument(fmt::format("input{}", operands.size()), input.spec));
  }
  std::vector<ShapeValue> values(inputs.size());
  for (const int input : shape_inputs) values[input] = inputs[input].value;
  return with_shape_values(std::move(operands), values);
}

std::optional<Symbol> lowering_of(const Operator& op, std::span<const GraphInput> inputs,
                                  bool training) {
  if (dynamic_cast<const DynamicOperator*>(&op) != nullptr) return std::nullopt;
  // Never destroyed, since at exit the plugins that define its operators may be gone.
  static LoweringCache& cache = *new LoweringCache;
  const std::string key = lowering_key(op, inputs, training);
  {
    const std::lock_guard lock(cache.mutex);
    if (const std::optional<Symbol>* const cached = cache.entries.find(key)) return *cached;
  }
  std::optional<Symbol> lowering = trace_lowering(op, inputs, training);
  if (!lowering || lowering->nodes().size() <= most_nodes_of_a_cached_lowering) {
    const std::lock_guard lock(cache.mutex);
    cache.entries.insert(key, lowering);
  }
  return lowering;
}

Options constant_attrs(const Tensor& elements) {
  const std::string values =
      is_floating(elements.dtype()) ? as_tuple<double>(elements) : as_tuple<std::int64_t>(elements);
  return {{"shape", elements.shape()}, {"dtype", elements.dtype()}, {"values", values}};
}

}  // namespace parton
