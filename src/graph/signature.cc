#include "graph/signature.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"

namespace parton {
namespace {

// A body's variables remember which outer ones feed them.
Node with_sources_renamed(const Node& node, const std::map<std::string, std::string>& new_names) {
  const Symbol& body = node.subgraph()->body;
  std::vector<Node> nodes = body.nodes();
  for (const int input : body.inputs()) {
    const auto renamed = new_names.find(nodes[input].attrs().get("__source__", ""));
    if (renamed == new_names.end()) continue;
    nodes[input] = nodes[input].with_attrs({{"__source__", renamed->second}});
  }
  return with_body(node, Symbol(std::move(nodes), body.outputs()));
}

// What a name means among the nodes of this graph itself: one output, or all of a node's.
std::vector<Value> values_named(const Symbol& graph, const std::string& name) {
  std::vector<Value> values;
  for (const Node& node : graph.nodes()) {
    for (int output = 0; output < node.num_outputs(); ++output) {
      const Value value{node.index(), output};
      if (node.name() == name || graph.name_of(value) == name) values.push_back(value);
    }
    if (!values.empty()) break;
  }
  return values;
}

bool holds(const Node& node, const std::string& name) {
  if (node.subgraph() == nullptr) return false;
  const Symbol& body = node.subgraph()->body;
  const std::vector<Value> values = values_named(body, name);
  if (!values.empty()) return !body.producer(values[0]).is_variable();
  return std::ranges::any_of(body.nodes(), [&](const Node& inner) { return holds(inner, name); });
}

[[noreturn]] void refuse_name(const Symbol& graph, const std::string& name) {
  std::vector<std::string> known;
  visit_nested(graph, [&](const Node& node) { known.push_back(node.name()); });
  require(std::ranges::count(known, name) == 0,
          "the node '{}' is inside another node, and has no value outside it", name);
  fail("the graph has no node '{}'{}", name, suggest(name, known));
}

// The graph with the subgraphs around that node replaced by their bodies.
Symbol with_node_exposed(Symbol graph, const std::string& name) {
  while (values_named(graph, name).empty()) {
    const auto holders =
        std::ranges::count_if(graph.nodes(), [&](const Node& node) { return holds(node, name); });
    if (holders == 0) refuse_name(graph, name);
    require(holders == 1, "{} subgraphs have a node '{}'", holders, name);
    graph = rewrite(graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
      if (!holds(node, name)) return std::nullopt;
      return splice(node.subgraph()->body, node.inputs(),
                    [&](const Node& inner) { return builder.add_all(inner); });
    });
  }
  return graph;
}

}  // namespace

Symbol with_input_names(const Symbol& graph, const std::map<std::string, std::string>& new_names) {
  std::vector<Node> nodes = graph.nodes();
  for (Node& node : nodes) {
    if (node.subgraph() != nullptr) node = with_sources_renamed(node, new_names);
    if (!node.is_variable() || !new_names.contains(node.name())) continue;
    node = node.with_name(new_names.at(node.name()));
    require(!node.name().empty(), "an input's name is empty");
  }
  return {std::move(nodes), graph.outputs()};
}

Symbol with_output_names(const Symbol& graph, const std::vector<std::string>& names) {
  require(names.size() == graph.outputs().size(),
          "got {} output names, but the model has {} outputs", names.size(),
          graph.outputs().size());
  const std::vector<std::string> variables = graph.input_names();
  SymbolBuilder builder;
  for (const std::string& name : names) {
    require(!name.empty(), "an output's name is empty");
    require(std::ranges::count(names, name) + std::ranges::count(variables, name) == 1,
            "the output name '{}' is also that of another output, an input or a parameter", name);
    builder.reserve_name(name);
  }
  for (const std::string& name : variables) builder.reserve_name(name);
  for (const Node& node : graph.nodes()) builder.add(node);
  std::vector<Node> nodes = builder.build({}).nodes();
  std::vector<Value> outputs;
  for (Value source : graph.outputs()) {
    const std::string& name = names[outputs.size()];
    const Node& producer = graph.producer(source);
    if (producer.op() == "_copy" && producer.name() == name) source = producer.inputs()[0];
    outputs.push_back({static_cast<int>(nodes.size())});
    nodes.push_back(Node::apply("_copy", name, {source}));
  }
  return {std::move(nodes), std::move(outputs)};
}

Symbol up_to_nodes(const Symbol& graph, const std::vector<std::string>& names) {
  Symbol exposed = graph;
  for (const std::string& name : names) exposed = with_node_exposed(exposed, name);
  std::vector<Value> outputs;
  for (const std::string& name : names) {
    const std::vector<Value> values = values_named(exposed, name);
    if (values.empty()) refuse_name(exposed, name);
    outputs.insert(outputs.end(), values.begin(), values.end());
  }
  const Symbol cut(exposed.nodes(), std::move(outputs));
  return keep_nodes(cut, reaches_outputs(cut));
}

}  // namespace parton
