#include "formats/onnx/node_order.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"

namespace parton::onnx {
namespace {

// With what its bodies read from outside.
Names names_read_by(const NodeMessage& node) {
  Names names = node.inputs;
  for (const AttributeMessage& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const GraphMessage& body = *attribute.graph;
    std::unordered_set<std::string_view> own;
    for (const Port& input : body.inputs) own.insert(input.name);
    for (const StoredTensor& initializer : body.initializers) own.insert(initializer.name);
    Names read = names_of(body.outputs);
    for (const NodeMessage& inner : body.nodes) {
      own.insert(inner.outputs.begin(), inner.outputs.end());
      const Names more = names_read_by(inner);
      read.insert(read.end(), more.begin(), more.end());
    }
    std::ranges::copy_if(read, std::back_inserter(names),
                         [&](std::string_view name) { return !own.contains(name); });
  }
  return names;
}

class NodeSearch {
 public:
  explicit NodeSearch(const GraphMessage& graph) : nodes_(graph.nodes) {
    for (const NodeMessage& node : nodes_) {
      for (const std::string_view name : node.outputs) {
        require(name.empty() || producers_.emplace(name, &node).second,
                "two nodes give the value '{}'", name);
      }
    }
  }

  std::vector<const NodeMessage*> producers_of(const Names& names) const {
    std::vector<const NodeMessage*> found;
    for (const std::string_view name : names) {
      if (const auto entry = producers_.find(name); entry != producers_.end()) {
        found.push_back(entry->second);
      }
    }
    return found;
  }

  // Depth first, without recursion.
  std::vector<const NodeMessage*> with_ancestors(std::vector<const NodeMessage*> open) const {
    enum class State : char { unseen, entered, done };
    std::vector<State> states(nodes_.size());
    std::vector<const NodeMessage*> order;
    std::ranges::reverse(open);
    while (!open.empty()) {
      const NodeMessage* const node = open.back();
      State& state = states[node - nodes_.data()];
      if (state != State::unseen) {
        if (std::exchange(state, State::done) == State::entered) order.push_back(node);
        open.pop_back();
        continue;
      }
      state = State::entered;
      for (const NodeMessage* const source : producers_of(names_read_by(*node))) {
        require(states[source - nodes_.data()] != State::entered, "its graph has a cycle at '{}'",
                source->outputs[0]);
        if (states[source - nodes_.data()] == State::unseen) open.push_back(source);
      }
    }
    return order;
  }

 private:
  const std::vector<NodeMessage>& nodes_;
  std::unordered_map<std::string_view, const NodeMessage*> producers_;
};

}  // namespace

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

std::vector<const NodeMessage*> needed_nodes(const GraphMessage& graph, const Names& outputs) {
  const NodeSearch search(graph);
  std::vector<const NodeMessage*> needed = search.with_ancestors(search.producers_of(outputs));
  std::ranges::sort(needed);
  return search.with_ancestors(std::move(needed));
}

}  // namespace parton::onnx
