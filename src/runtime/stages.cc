#include "runtime/stages.h"

#include <algorithm>
#include <map>

#include <parton/autograd.h>
#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/dispatch/eager.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// Static nodes get even levels and dynamic ones odd, each the lowest that its inputs allow.
std::vector<int> levels_of(const Symbol& graph) {
  std::vector<int> levels;
  for (const Node& node : graph.nodes()) {
    int level = 0;
    for (const Value input : node.inputs()) level = std::max(level, levels[input.node]);
    levels.push_back(level + ((level % 2 == 1) == (as_dynamic(node) != nullptr) ? 0 : 1));
  }
  return levels;
}

// A file may hold a dynamic operator inside a subgraph, which no backend could compile.
Symbol with_dynamic_nodes_outermost(const Symbol& graph) {
  const bool is_buried = std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.subgraph() != nullptr && has_dynamic_nodes(node.subgraph()->body);
  });
  return is_buried ? flatten_subgraphs(graph) : graph;
}

}  // namespace

Stages::Stages(const BoundGraph& bound, const ExecutorFlags& flags)
    : bound_{with_dynamic_nodes_outermost(bound.graph), bound.bindings},
      flags_(flags),
      program_(in_program_order(flatten_subgraphs(bound.graph))),
      binding_of_(bound_.graph.nodes().size(), -1) {
  const Symbol& graph = bound_.graph;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) binding_of_[graph.inputs()[i]] = i;

  const std::vector<int> levels = levels_of(graph);
  const std::vector<bool> live = reaches_outputs(graph);
  std::map<std::pair<int, int>, std::vector<int>> groups;
  for (const Node& node : graph.nodes()) {
    if (node.is_variable() || !live[node.index()]) continue;
    const bool is_alone = !flags.partition_if_dynamic || as_dynamic(node) != nullptr;
    groups[{levels[node.index()], is_alone ? node.index() : -1}].push_back(node.index());
  }
  for (auto& [place, nodes] : groups) stages_.push_back({std::move(nodes)});

  // From the last stage back, so that each knows which of its values a later one reads.
  std::vector<bool> read_later(graph.nodes().size());
  for (const Value output : graph.outputs()) read_later[output.node] = true;
  for (std::size_t i = stages_.size(); i-- > 0;) {
    Stage& stage = stages_[i];
    compile(stage, read_later);
    for (const Value argument : stage.arguments) {
      if (!read_later[argument.node]) stage.last_reads.push_back(argument);
    }
    for (const Value argument : stage.arguments) read_later[argument.node] = true;
  }
}

void Stages::compile(Stage& stage, const std::vector<bool>& read_elsewhere) const {
  const Symbol& graph = bound_.graph;
  if (as_dynamic(graph.node(stage.nodes[0])) != nullptr) {
    stage.arguments = graph.node(stage.nodes[0]).inputs();
    for (int i = 0; i < graph.node(stage.nodes[0]).num_outputs(); ++i) {
      stage.results.push_back({stage.nodes[0], i});
    }
    return;
  }
  for (const int node : stage.nodes) {
    for (int i = 0; read_elsewhere[node] && i < graph.node(node).num_outputs(); ++i) {
      stage.results.push_back({node, i});
    }
  }
  std::map<int, Node> members;
  for (const int node : stage.nodes) members.emplace(node, graph.node(node));
  const Excerpt region =
      excerpt(members, stage.results, [&](Value value) { return graph.name_of(value); });
  std::vector<Binding> bindings;
  for (const Value source : region.sources) {
    const int binding = binding_of_[source.node];
    if (binding >= 0 && !bound_.bindings[binding].is_argument()) {
      bindings.push_back(bound_.bindings[binding]);
      continue;
    }
    bindings.push_back({.argument = static_cast<int>(stage.arguments.size())});
    stage.arguments.push_back(source);
  }
  stage.executor =
      std::make_unique<CachedOp>(BoundGraph{region.graph, std::move(bindings)}, flags_);
}

Tensors Stages::run(const Tensors& arguments, bool training, PlanReport& report) const {
  const Symbol& graph = bound_.graph;
  const CpuScope here;
  const autograd::ModeScope mode(training);
  const Tensors inputs = bound_.handles(arguments);
  report = {};
  // Only the program's own order gives effects the numbers and the states that they get eagerly.
  if (std::ranges::any_of(graph.nodes(),
                          [&](const Node& node) { return node.has_effects(training); })) {
    flags_.require_none_strict(graph,
                               "a graph with control flow and effects runs operator by operator");
    report.inlined = true;
    return invoke(program_, inputs);
  }

  std::map<Value, Tensor> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[{graph.inputs()[i]}] = inputs[i];
  const auto gather = [&](const std::vector<Value>& list) {
    Tensors tensors;
    for (const Value value : list) tensors.push_back(values.at(value));
    return tensors;
  };
  for (const Stage& stage : stages_) {
    const Tensors operands = gather(stage.arguments);
    PlanReport part{.forward_segments = 1};
    const Tensors results = stage.executor
                                ? stage.executor->run(operands, specs_of(operands), training, part)
                                : invoke_node(graph.node(stage.nodes[0]), operands);
    for (const Value value : stage.last_reads) values.erase(value);
    for (std::size_t i = 0; i < results.size(); ++i) values[stage.results[i]] = results[i];
    report.forward_segments += part.forward_segments;
    report.concurrent_segments += part.concurrent_segments;
    report.arena_bytes += part.arena_bytes;
    report.cached_plans += part.cached_plans;
  }
  Tensors outputs = gather(graph.outputs());
  for (Tensor& output : outputs) output = make_tensor(value_alone(output));
  return outputs;
}

}  // namespace parton
