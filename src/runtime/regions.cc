#include "runtime/regions.h"

#include <algorithm>
#include <map>
#include <set>

#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "graph/control.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/site.h"
#include "tensor/lazy/pending.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// A file may hold a dynamic operator inside a subgraph, which no backend could compile.
Symbol with_dynamic_nodes_outermost(const Symbol& graph) {
  const bool is_buried = std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.subgraph() != nullptr && has_dynamic_nodes(node.subgraph()->body);
  });
  return is_buried ? flatten_subgraphs(graph) : graph;
}

// In the order in which they run. A region with effects stays whole, since its plan orders them.
std::vector<std::vector<int>> nodes_of_parts(const Symbol& graph, bool joins_nodes) {
  const std::vector<int> levels = region_levels(graph);
  std::set<int> with_effects;
  for (const Node& node : graph.nodes()) {
    if (may_have_effects(node)) with_effects.insert(levels[node.index()]);
  }
  std::map<std::pair<int, int>, std::vector<int>> groups;
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) continue;
    const int level = levels[node.index()];
    const bool is_alone =
        as_dynamic(node) != nullptr || (!joins_nodes && !with_effects.contains(level));
    groups[{level, is_alone ? node.index() : -1}].push_back(node.index());
  }
  std::vector<std::vector<int>> parts;
  parts.reserve(groups.size());
  for (auto& [place, nodes] : groups) parts.push_back(std::move(nodes));
  return parts;
}

}  // namespace

Regions::Regions(const BoundGraph& bound, const ExecutorFlags& flags,
                 const std::vector<Step>& steps)
    : bound_{remove_dead_nodes(with_dynamic_nodes_outermost(bound.graph)), bound.bindings},
      flags_(flags),
      steps_(steps),
      binding_of_(bound_.graph.nodes().size(), -1) {
  const Symbol& graph = bound_.graph;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) binding_of_[graph.inputs()[i]] = i;
  for (const Node& node : graph.nodes()) {
    const auto is_constant = [&](Value input) { return is_constant_[input.node]; };
    is_constant_.push_back(node.is_variable()
                               ? bound_.bindings[binding_of_[node.index()]].is_weight()
                               : !may_have_effects(node) &&
                                     std::ranges::all_of(node.inputs(), is_constant));
  }
  for (std::vector<int>& nodes : nodes_of_parts(graph, flags.partition_if_dynamic)) {
    parts_.push_back({std::move(nodes)});
  }

  // From the last part back, so that each knows which of its values a later one reads.
  std::vector<bool> read_later(graph.nodes().size());
  for (const Value output : graph.outputs()) read_later[output.node] = true;
  for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) {
    as_dynamic(graph.node(part->nodes[0])) != nullptr ? set_up_dynamic_node(*part)
                                                      : set_up_region(*part, read_later);
    for (const Value argument : part->arguments) {
      if (!read_later[argument.node]) part->last_reads.push_back(argument);
    }
    for (const Value argument : part->arguments) read_later[argument.node] = true;
  }
}

void Regions::set_up_region(Part& part, const std::vector<bool>& read_later) const {
  const Symbol& graph = bound_.graph;
  std::map<int, Node> members;
  for (const int node : part.nodes) {
    members.emplace(node, graph.node(node));
    for (int i = 0; read_later[node] && i < graph.node(node).num_outputs(); ++i) {
      part.results.push_back({node, i});
    }
  }
  const Excerpt region =
      excerpt(members, part.results, [&](Value value) { return graph.name_of(value); });
  std::vector<Binding> bindings;
  for (const Value source : region.sources) {
    const int binding = binding_of_[source.node];
    if (binding >= 0 && !bound_.bindings[binding].is_argument()) {
      bindings.push_back(bound_.bindings[binding]);
      continue;
    }
    bindings.push_back({.argument = static_cast<int>(part.arguments.size()),
                        .holds_weight = is_constant_[source.node]});
    part.arguments.push_back(source);
  }
  part.region =
      std::make_unique<Executor>(BoundGraph{region.graph, std::move(bindings)}, flags_, steps_);
}

void Regions::set_up_dynamic_node(Part& part) const {
  const Node& node = bound_.graph.node(part.nodes[0]);
  part.arguments = node.inputs();
  for (int i = 0; i < node.num_outputs(); ++i) part.results.push_back({node.index(), i});
  const ControlOperator* const control = as_control(node);
  if (control == nullptr) return;
  ExecutorFlags flags = flags_;
  flags.static_alloc = true;  // One arena serves all iterations.
  for (int body = 0; body < std::ssize(node.nested_graphs()); ++body) {
    std::vector<Binding> bindings;
    for (const auto [source, role] : control->body_inputs(body)) {
      bindings.push_back({.argument = static_cast<int>(bindings.size()),
                          .holds_weight = role == ControlOperator::BodyInput::Role::fixed &&
                                          is_constant_[node.inputs()[source].node]});
    }
    part.bodies.push_back(std::make_unique<Executor>(
        BoundGraph{node.nested_graphs()[body], std::move(bindings)}, flags, steps_));
  }
}

Tensors Regions::run_dynamic_node(const Part& part, const Tensors& inputs, bool training) const {
  const Node& node = bound_.graph.node(part.nodes[0]);
  if (part.bodies.empty()) return invoke_node(node, inputs);
  try {
    return as_control(node)->run(inputs, [&](int body, const Tensors& arguments) {
      flush_pending(flush_cause::hybridized);
      PlanReport unreported;
      return part.bodies[body]->run(arguments, specs_of(arguments), training, unreported);
    });
  } catch (const ErrorLocation&) {
    throw;  // The nodes of a body know their own blocks.
  } catch (const Error& error) {
    rethrow_at({location_of(node), error.what()});
  }
}

Tensors Regions::run(const Tensors& arguments, bool training, PlanReport& report) const {
  const Symbol& graph = bound_.graph;
  const NearDataScope here;
  const Tensors inputs = bound_.handles(arguments);
  std::map<Value, Tensor> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[{graph.inputs()[i]}] = inputs[i];
  const auto gather = [&](const std::vector<Value>& list) {
    Tensors tensors;
    for (const Value value : list) tensors.push_back(values.at(value));
    return tensors;
  };
  report = {};
  for (const Part& part : parts_) {
    flush_pending(flush_cause::hybridized);
    const Tensors operands = gather(part.arguments);
    PlanReport ran{.forward_segments = 1};
    const Tensors results = part.region
                                ? part.region->run(operands, specs_of(operands), training, ran)
                                : run_dynamic_node(part, operands, training);
    for (const Value value : part.last_reads) values.erase(value);
    for (std::size_t i = 0; i < results.size(); ++i) values[part.results[i]] = results[i];
    report.forward_segments += ran.forward_segments;
    report.backward_segments += ran.backward_segments;
    report.concurrent_segments += ran.concurrent_segments;
    report.arena_bytes += ran.arena_bytes;
    report.cached_plans += ran.cached_plans;
  }
  Tensors outputs = gather(graph.outputs());
  if (recording_mode()) return outputs;
  for (Tensor& output : outputs) output = make_tensor(value_alone(output));
  return outputs;
}

}  // namespace parton
