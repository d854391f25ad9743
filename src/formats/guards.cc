// MXNet 1.9.1 starts a _CachedOp on the calling thread, before earlier operators have finished.
#include "formats/guards.h"

#include <algorithm>
#include <array>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

const Options guard_mark{{guard_key, 1}};

// MXNet starts loops and branches in the same way.
bool runs_graphs(const Node& node) {
  return node.subgraph() != nullptr || (node.kernel() && !node.nested_graphs().empty());
}

// MKLDNN gives these operators' results a layout of its own, which most others pass on.
bool makes_own_layout(const Node& node) {
  return node.op() == "Convolution" || node.op() == "Deconvolution";
}

std::vector<bool> may_have_own_layout(const Symbol& graph) {
  std::vector<bool> marked;
  for (const Node& node : graph.nodes()) {
    const bool ends_it =
        runs_graphs(node) || node.op() == "FullyConnected" || node.op() == "Flatten";
    const bool reads_one =
        std::ranges::any_of(node.inputs(), [&](Value v) { return marked[v.node]; });
    marked.push_back(makes_own_layout(node) || (reads_one && !ends_it));
  }
  return marked;
}

Value append(std::vector<Node>& nodes, Node node) {
  nodes.push_back(std::move(node));
  return {static_cast<int>(nodes.size()) - 1, 0};
}

// It is named after its source, so that MXNet's name for the output stays.
Value append_copy(std::vector<Node>& nodes, Value source, const std::string& name) {
  return append(nodes, Node::apply("_copy", name, {source}, guard_mark));
}

// A body whose outputs are in the plain layout, and which reads `anchors` more inputs.
Symbol guarded_body(const Symbol& body, std::size_t anchors) {
  const std::vector<bool> has_own_layout = may_have_own_layout(body);
  std::vector<Node> nodes = body.nodes();
  std::vector<Value> outputs = body.outputs();
  for (Value& output : outputs) {
    if (has_own_layout[output.node])
      output = append_copy(nodes, output, body.producer(output).name());
  }
  const std::vector<std::string> taken = body.input_names();
  for (int number = 0; anchors > 0; ++number) {
    const std::string name = fmt::format("anchor{}", number);
    if (std::ranges::count(taken, name) > 0) continue;
    const Value anchor = append(nodes, Node::variable(name, guard_mark));
    outputs.push_back(append(nodes, Node::apply("shape_array", name, {anchor}, guard_mark)));
    --anchors;
  }
  return {std::move(nodes), std::move(outputs)};
}

Node wrapped_in_subgraph(const Node& node) {
  std::vector<Node> nodes;
  std::vector<Value> inputs;
  while (inputs.size() < node.inputs().size()) {
    inputs.push_back(
        append(nodes, Node::variable(fmt::format("input{}", inputs.size()), guard_mark)));
  }
  const int index = append(nodes, node.with_inputs(std::move(inputs))).node;
  std::vector<Value> outputs(node.num_outputs());
  for (int i = 0; i < node.num_outputs(); ++i) outputs[i] = {index, i};
  return Node::call({Symbol(std::move(nodes), std::move(outputs))}, node.name(), node.inputs(),
                    guard_mark);
}

// The variables that no operator takes for a weight or a state.
std::vector<int> possible_data(const Symbol& graph) {
  constexpr std::array<std::string_view, 4> learned{"weight", "bias", "gamma", "beta"};
  const Symbol flat = flatten_subgraphs(graph);
  std::vector<bool> is_stored = state_variables(flat);
  for (const Node& node : flat.nodes()) {
    if (!node.kernel()) continue;
    const std::vector<std::string>& roles = node.kernel()->schema().inputs;
    for (std::size_t i = 0; i < std::min(roles.size(), node.inputs().size()); ++i) {
      if (std::ranges::count(learned, roles[i]) > 0) is_stored[node.inputs()[i].node] = true;
    }
  }
  const std::vector<bool> is_read = reaches_outputs(graph);
  std::vector<int> variables;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const int variable = graph.inputs()[i];
    if (is_read[variable] && !is_stored[flat.inputs()[i]]) variables.push_back(variable);
  }
  return variables;
}

// Under static_shape, MXNet hands a node to a worker thread unless it reads a data input.
class Anchors {
 public:
  Anchors() = default;
  Anchors(const Symbol& graph, const std::vector<std::string>& data_names) {
    const auto add_if_data = [&](int index) {
      const Node& node = graph.node(index);
      if (node.is_variable() && std::ranges::count(data_names, node.name()) > 0) {
        variables_.push_back(index);
      }
    };
    std::ranges::for_each(depth_first_order(graph), add_if_data);
    if (variables_.empty()) std::ranges::for_each(graph.inputs(), add_if_data);
    any_will_do_ = !variables_.empty();
    if (!any_will_do_) variables_ = possible_data(graph);
  }

  // What a subgraph must read besides.
  std::vector<Value> missing_from(const Node& node) const {
    const std::vector<Value> inputs = inputs_in_file_order(node);
    std::vector<Value> missing;
    for (const int variable : variables_) {
      if (std::ranges::count(inputs, Value{variable}) == 0) missing.push_back({variable});
    }
    if (any_will_do_) missing.resize(missing.size() == variables_.size() ? 1 : 0);
    return missing;
  }

 private:
  std::vector<int> variables_;
  bool any_will_do_ = false;
};

Symbol guarded_graph(const Symbol& graph, const Anchors& anchors);

Node with_guarded_graphs(const Node& node) {
  if (!runs_graphs(node)) return node;
  if (node.subgraph() != nullptr) return with_body(node, guarded_graph(node.subgraph()->body, {}));
  std::vector<Symbol> graphs;
  for (const Symbol& nested : node.nested_graphs()) {
    graphs.push_back(guarded_body(guarded_graph(nested, {}), 0));
  }
  return Node::apply(create_with_graphs(node.op(), node.attrs(), graphs), node.name(),
                     node.inputs());
}

Node guarded_node(const Node& original, const Anchors& anchors) {
  const Node inside = with_guarded_graphs(original);
  // Only a subgraph can take an anchor. Other control flow turns static_shape off by itself.
  const bool needs_body = makes_own_layout(inside) ||
                          (inside.op() == "_foreach" && !anchors.missing_from(inside).empty());
  Node node = needs_body ? wrapped_in_subgraph(inside) : inside;
  if (node.subgraph() == nullptr) return node;
  Subgraph subgraph = *node.subgraph();
  const std::vector<Value> missing = anchors.missing_from(node);
  std::vector<Value> inputs = node.inputs();
  inputs.insert(inputs.begin() + std::ssize(subgraph.body.inputs()), missing.begin(),
                missing.end());
  subgraph.body = guarded_body(subgraph.body, missing.size());
  return Node::call(std::move(subgraph), node.name(), std::move(inputs), node.attrs());
}

Symbol guarded_graph(const Symbol& graph, const Anchors& anchors) {
  if (std::ranges::none_of(graph.nodes(), runs_graphs)) return graph;
  // Variables come first, since any subgraph may now read any of them.
  std::vector<Node> nodes;
  std::vector<int> new_index(graph.nodes().size());
  for (const int input : graph.inputs()) new_index[input] = append(nodes, graph.node(input)).node;
  const auto moved = [&](std::vector<Value> values) {
    for (Value& value : values) value.node = new_index[value.node];
    return values;
  };
  for (const Node& original : graph.nodes()) {
    if (original.is_variable()) continue;
    const Node node = guarded_node(original, anchors);
    new_index[original.index()] = append(nodes, node.with_inputs(moved(node.inputs()))).node;
  }
  std::vector<Value> outputs = moved(graph.outputs());
  return {std::move(nodes), std::move(outputs)};
}

}  // namespace

Symbol with_guards(const Symbol& graph, const std::vector<std::string>& data_names) {
  if (std::ranges::none_of(graph.nodes(), runs_graphs)) return graph;
  return guarded_graph(graph, Anchors(graph, data_names));
}

int strip_guards(std::vector<RawNode>& nodes, std::vector<Value>& heads) {
  const auto is_guard = [&](Value value, std::string_view op) {
    const RawNode& node = nodes[value.node];
    return node.op == op && node.inputs.size() == 1 && node.attrs.contains(guard_key);
  };
  int anchors = 0;
  for (; !heads.empty() && is_guard(heads.back(), "shape_array"); ++anchors) heads.pop_back();
  for (Value& head : heads) {
    if (is_guard(head, "_copy")) head = nodes[head.node].inputs[0];
  }
  return anchors;
}

Node unwrapped(const Symbol& body, const std::vector<Value>& inputs) {
  require(body.nodes().size() == inputs.size() + 1 && !body.nodes().back().is_variable() &&
              body.nodes().back().inputs().size() == inputs.size() &&
              body.inputs().size() == inputs.size(),
          "it is marked as a guard, but does not hold exactly one operator");
  return body.nodes().back().with_inputs(inputs);
}

}  // namespace parton
