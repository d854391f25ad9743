#include "partition/cut.h"

#include <functional>
#include <map>
#include <queue>

#include "graph/analysis.h"
#include "graph/splice.h"

namespace parton {
namespace {

constexpr int outside = -1;

std::vector<int> owners_of(const Symbol& graph, const std::vector<Cut>& cuts) {
  std::vector<int> owner(graph.nodes().size(), outside);
  for (int index = 0; index < std::ssize(cuts); ++index) {
    for (const int member : cuts[index].members) owner[member] = index;
  }
  return owner;
}

// Fills in each cut's exits, and returns the outer values that are its outputs.
std::vector<std::vector<Value>> find_exits(const Symbol& graph, const std::vector<int>& owner,
                                           bool dedup, std::vector<Cut>& cuts) {
  std::vector<std::vector<Value>> outputs(cuts.size());
  std::map<Value, int> output_of;
  const auto visit_edges = [&](int consumer, const std::vector<Value>& values) {
    for (int position = 0; position < std::ssize(values); ++position) {
      const int cut = owner[values[position].node];
      if (cut == outside || (consumer != Cut::graph_output && owner[consumer] == cut)) continue;
      const int next = static_cast<int>(outputs[cut].size());
      const int output = dedup ? output_of.try_emplace(values[position], next).first->second : next;
      if (output == next) outputs[cut].push_back(values[position]);
      cuts[cut].exits.push_back({consumer, position, output});
    }
  };
  for (const Node& node : graph.nodes()) visit_edges(node.index(), node.inputs());
  visit_edges(Cut::graph_output, graph.outputs());
  return outputs;
}

// `inner_index` is scratch, with an entry for every node of the graph.
void build_body(const Symbol& graph, const std::vector<int>& owner, std::vector<Value> outputs,
                bool dedup, std::vector<int>& inner_index, Cut& cut) {
  SymbolBuilder builder;
  std::vector<GraphInput> described;
  std::map<Value, std::vector<Value>> variables;
  const auto variable_for = [&](Value outer, Cut::Entry entry) {
    std::vector<Value>& made = variables[outer];
    if (dedup && !made.empty()) return made.front();
    const Node& source = graph.producer(outer);
    Options attrs;
    if (source.is_variable()) attrs.set("__source__", source.name());
    made.push_back(builder.add(
        Node::variable(graph.name_of(outer) + std::to_string(made.size()), std::move(attrs))));
    cut.entries.push_back(entry);
    described.push_back(describe(graph, outer));
    return made.back();
  };
  for (const int member : cut.members) {
    std::vector<Value> inputs = graph.node(member).inputs();
    for (int position = 0; position < std::ssize(inputs); ++position) {
      Value& input = inputs[position];
      input = owner[input.node] == owner[member] ? Value{inner_index[input.node], input.output}
                                                 : variable_for(input, {member, position});
    }
    inner_index[member] = builder.add(graph.node(member).with_inputs(std::move(inputs))).node;
  }
  cut.body = builder.build(renumbered(std::move(outputs), inner_index)).infer(described);
}

// The nodes that stay and the first member of each cut, as near to their old order as the edges
// allow. `leader` gives the one of those that stands for each node.
std::vector<int> contracted_order(const Symbol& graph, const std::vector<int>& leader) {
  std::vector<int> waiting_for(leader.size());
  std::vector<std::vector<int>> followers(leader.size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs()) {
      if (leader[input.node] == leader[node.index()]) continue;
      ++waiting_for[leader[node.index()]];
      followers[leader[input.node]].push_back(leader[node.index()]);
    }
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int node = 0; node < std::ssize(leader); ++node) {
    if (leader[node] == node && waiting_for[node] == 0) ready.push(node);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int follower : followers[order.back()]) {
      if (--waiting_for[follower] == 0) ready.push(follower);
    }
  }
  return order;
}

}  // namespace

std::vector<Cut> cut_clusters(const Symbol& graph, std::vector<std::vector<int>> clusters,
                              bool dedup) {
  std::vector<Cut> cuts;
  cuts.reserve(clusters.size());
  for (std::vector<int>& members : clusters) cuts.push_back({std::move(members)});
  const std::vector<int> owner = owners_of(graph, cuts);
  std::vector<std::vector<Value>> outputs = find_exits(graph, owner, dedup, cuts);
  std::vector<int> inner_index(owner.size());
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    build_body(graph, owner, std::move(outputs[i]), dedup, inner_index, cuts[i]);
  }
  return cuts;
}

Symbol replace_cuts(const Symbol& graph, const std::vector<Cut>& cuts,
                    const std::vector<Node>& nodes) {
  const std::vector<int> owner = owners_of(graph, cuts);
  std::vector<int> leader;
  std::vector<std::vector<Value>> reads;  // Each node's inputs, as outputs of leaders.
  for (const Node& node : graph.nodes()) {
    const int cut = owner[node.index()];
    leader.push_back(cut == outside ? node.index() : cuts[cut].members.front());
    reads.push_back(node.inputs());
  }
  std::vector<Value> outputs = graph.outputs();
  for (const Cut& cut : cuts) {
    for (const Cut::Exit& exit : cut.exits) {
      (exit.consumer == Cut::graph_output ? outputs : reads[exit.consumer])[exit.position] = {
          cut.members.front(), exit.output};
    }
  }

  SymbolBuilder builder;
  for (const int input : graph.inputs()) builder.reserve_name(graph.node(input).name());
  std::vector<int> new_index(leader.size(), -1);

  for (const int index : contracted_order(graph, leader)) {
    const int cut = owner[index];
    if (cut == outside) {
      new_index[index] =
          builder.add(graph.node(index).with_inputs(renumbered(reads[index], new_index))).node;
      continue;
    }
    std::vector<Value> inputs;
    for (const Cut::Entry& entry : cuts[cut].entries) {
      inputs.push_back(reads[entry.consumer][entry.position]);
    }
    new_index[index] =
        builder.add(nodes[cut].with_inputs(renumbered(std::move(inputs), new_index))).node;
  }
  return builder.build(renumbered(std::move(outputs), new_index));
}

}  // namespace parton
