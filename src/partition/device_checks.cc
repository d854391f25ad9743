#include "partition/device_checks.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/dispatch/observer.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// Beyond this much arithmetic for each element, a condition depends on a model's results.
constexpr double most_flops_per_checked_element = 256;

}  // namespace

void explain_invalid_value(const Symbol& written, const Tensors& inputs) {
  const TracePause eager;
  const ObserverPause unobserved;
  try {
    invoke(written, Tensors(inputs.begin(), inputs.begin() + std::ssize(written.inputs())));
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    if (is_out_of_memory()) throw;
    throw InvalidValue(error.what());
  }
}

DeviceChecks::DeviceChecks(LoweredGraph& lowered, std::vector<std::vector<int>>& origins,
                           Symbol written)
    : written_(std::move(written)) {
  const Symbol graph = lowered.graph;
  std::vector<Node> nodes = graph.nodes();
  const auto unchecked = [&](std::vector<Value> values) {
    for (Value& value : values) {
      if (nodes[value.node].op() == "core.check") value = nodes[value.node].inputs()[0];
    }
    return values;
  };
  std::vector<Value> conditions;
  double elements = 0;
  for (Node& node : nodes) {
    node = node.with_inputs(unchecked(node.inputs()));
    if (node.op() != "core.check") continue;
    conditions.push_back(node.inputs()[1]);
    messages_.push_back(node.attrs().get("message", ""));
    specs_.push_back(graph.spec_of(conditions.back()));
    elements += static_cast<double>(specs_.back().shape.num_elements());
  }

  const std::vector<bool> decides = reaches_outputs(nodes, conditions);
  deciding_ = keep_nodes(nodes, conditions, decides);
  double flops = 0;
  for (const Node& node : graph.nodes()) flops += decides[node.index()] ? flops_of(node) : 0;
  suits_host_ = flops <= most_flops_per_checked_element * elements;

  std::vector<Value> outputs = unchecked(graph.outputs());
  outputs.insert(outputs.end(), conditions.begin(), conditions.end());
  std::vector<bool> stays = reaches_outputs(nodes, outputs);
  for (int input = 0; input < std::ssize(graph.inputs()); ++input) {
    stays[graph.inputs()[input]] = true;
    if (decides[graph.inputs()[input]]) deciding_inputs_.push_back(input);
  }
  lowered.graph = keep_nodes(nodes, outputs, stays).infer_all(inputs_of(graph));
  const auto keep_entries = [&](auto& by_node) {
    auto all = std::exchange(by_node, {});
    for (std::size_t node = 0; node < all.size(); ++node) {
      if (stays[node]) by_node.push_back(std::move(all[node]));
    }
  };
  keep_entries(lowered.origins);
  keep_entries(origins);
}

bool DeviceChecks::check_on_host(const Tensors& inputs) const {
  Tensors operands;
  for (const int input : deciding_inputs_) operands.push_back(inputs[input]);
  const auto is_on_host = [](const Tensor& operand) { return storage_of(operand)->is_on_host(); };
  if (!suits_host_ || !std::ranges::all_of(operands, is_on_host)) return false;
  const TracePause eager;
  const ObserverPause unobserved;
  check(invoke(deciding_, operands), inputs);
  return true;
}

void DeviceChecks::check(const Tensors& conditions, const Tensors& inputs) const {
  for (std::size_t i = 0; i < conditions.size(); ++i) {
    if (std::ranges::count(conditions[i].values<bool>(), false) == 0) continue;
    explain_invalid_value(written_, inputs);
    throw InvalidValue(messages_[i]);
  }
}

}  // namespace parton
