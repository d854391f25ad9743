#include "runtime/backward_parts.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/splice.h"

namespace parton {
namespace {

// The last node of each part. The nodes are in the order of the pass, so late layers come first.
std::vector<int> ends_of_parts(const Derivative& derivative,
                               const std::vector<std::vector<int>>& groups) {
  const Symbol& graph = derivative.backward.graph;
  std::map<int, int> node_of_binding;
  int last = -1;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    node_of_binding[derivative.bindings[i]] = graph.outputs()[i].node;
    last = std::max(last, graph.outputs()[i].node);
  }
  std::set<int> ends{last};
  for (const std::vector<int>& group : groups) {
    int end = -1;
    for (const int binding : group) {
      if (node_of_binding.contains(binding)) end = std::max(end, node_of_binding[binding]);
    }
    if (end >= 0 && !graph.node(end).is_variable()) ends.insert(end);
  }
  return {ends.begin(), ends.end()};
}

// What is computed from node `first` to `last`, and then read later or is a gradient.
std::vector<Value> results_between(const Symbol& graph, int first, int last) {
  std::set<Value> results;
  const auto note = [&](Value value) {
    if (value.node >= first && value.node <= last) results.insert(value);
  };
  std::ranges::for_each(graph.outputs(), note);
  for (const Node& later : std::span(graph.nodes()).subspan(last + 1)) {
    for (const Value input : later.inputs()) {
      if (!graph.producer(input).is_variable()) note(input);
    }
  }
  return {results.begin(), results.end()};
}

}  // namespace

std::vector<BackwardPart> cut_backward(const Derivative& derivative,
                                       const std::vector<std::vector<int>>& groups) {
  const BoundGraph& whole = derivative.backward;
  const Symbol graph = whole.graph.infer_all(whole.describe_inputs(derivative.backward_specs));
  std::map<Value, Binding> sources;  // Where `argument` is a place in the shared list.
  for (std::size_t i = 0; i < whole.bindings.size(); ++i) {
    sources[{graph.inputs()[i]}] = whole.bindings[i];
  }
  auto places = static_cast<int>(derivative.backward_specs.size());

  std::vector<BackwardPart> parts;
  int first = 0;
  for (const int last : ends_of_parts(derivative, groups)) {
    std::map<int, Node> members;
    for (int node = first; node <= last; ++node) {
      if (!graph.node(node).is_variable()) members.emplace(node, whole.graph.node(node));
    }
    const std::vector<Value> results = results_between(graph, first, last);
    const Excerpt cut =
        excerpt(members, results, [&](Value value) { return graph.name_of(value); });
    BackwardPart& part = parts.emplace_back(BackwardPart{.bound = {cut.graph, {}}});
    for (const Value source : cut.sources) {
      Binding& binding = part.bound.bindings.emplace_back(sources.at(source));
      if (!binding.is_argument()) continue;
      part.arguments.push_back(
          std::exchange(binding.argument, static_cast<int>(part.specs.size())));
      part.specs.push_back(graph.spec_of(source));
    }
    // A variable that is a gradient as it stands keeps its own place.
    for (const Value result : results) sources.try_emplace(result, Binding{.argument = places++});
    for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
      const auto found = std::ranges::lower_bound(results, graph.outputs()[i]);
      if (found == results.end() || *found != graph.outputs()[i]) continue;
      part.gradients.push_back({static_cast<int>(found - results.begin()), derivative.bindings[i]});
    }
    first = last + 1;
  }
  return parts;
}

}  // namespace parton
