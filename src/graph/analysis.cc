#include "graph/analysis.h"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/ranges.h>

#include <parton/rewrite.h>

#include "base/error.h"
#include "base/text.h"
#include "graph/graph_key.h"

namespace parton {
namespace {

void mark_all_read(std::span<const Node> nodes, std::vector<bool>& needed) {
  for (std::size_t index = needed.size(); index-- > 0;) {
    if (!needed[index]) continue;
    for (const Value input : nodes[index].inputs()) needed[input.node] = true;
  }
}

}  // namespace

std::vector<bool> state_variables(const Symbol& graph) {
  std::vector<bool> is_state(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    if (node.is_variable() && node.attrs().contains(state_key)) is_state[node.index()] = true;
    for (const int input : node.state_inputs()) {
      const int source = node.inputs().at(input).node;
      is_state[source] = graph.node(source).is_variable();
    }
  }
  return is_state;
}

std::vector<std::string> inputs_named_data(const Symbol& graph) {
  std::vector<std::string> names = graph.input_names();
  std::erase_if(names, [](const std::string& name) {
    return !name.starts_with("data") ||
           name.find_first_not_of("0123456789", 4) != std::string::npos;
  });
  return names;
}

void mark_ancestors(const Symbol& graph, std::vector<bool>& needed) {
  mark_all_read(graph.nodes(), needed);
}

std::vector<bool> reaches_outputs(const Symbol& graph) {
  return reaches_outputs(graph.nodes(), graph.outputs());
}

std::vector<bool> reaches_outputs(std::span<const Node> nodes, std::span<const Value> outputs) {
  std::vector<bool> needed(nodes.size());
  for (const Value output : outputs) needed[output.node] = true;
  mark_all_read(nodes, needed);
  return needed;
}

std::vector<int> depth_first_order(const Symbol& graph) {
  std::vector<int> order;
  std::vector<bool> seen(graph.nodes().size());
  struct Visit {
    int node;
    std::vector<Value> inputs;
    std::size_t next = 0;
  };
  std::vector<Visit> stack;
  const auto enter = [&](int node) {
    if (!seen[node]) stack.push_back({node, inputs_in_file_order(graph.node(node))});
    seen[node] = true;
  };
  for (const Value output : graph.outputs()) {
    enter(output.node);
    while (!stack.empty()) {
      auto& [node, inputs, next] = stack.back();
      if (next < inputs.size()) {
        enter(inputs[next++].node);
      } else {
        order.push_back(node);
        stack.pop_back();
      }
    }
  }
  return order;
}

std::vector<int> depth_first_inputs(const Symbol& body) {
  const std::vector<int>& variables = body.inputs();
  std::vector<int> positions;
  for (const int node : depth_first_order(body)) {
    if (body.node(node).is_variable()) {
      positions.push_back(
          static_cast<int>(std::ranges::lower_bound(variables, node) - variables.begin()));
    }
  }
  return positions;
}

std::vector<Value> inputs_in_file_order(const Node& node) {
  if (node.subgraph() == nullptr) return node.inputs();
  const Symbol& body = node.subgraph()->body;
  std::vector<Value> inputs;
  for (const int position : depth_first_inputs(body)) inputs.push_back(node.inputs()[position]);
  inputs.insert(inputs.end(), node.inputs().begin() + std::ssize(body.inputs()),
                node.inputs().end());
  return inputs;
}

void visit_nested(const Symbol& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node& node : graph.nodes()) {
    visit(node);
    if (node.subgraph() != nullptr) visit_nested(node.subgraph()->body, visit);
    for (const Symbol& nested : node.nested_graphs()) visit_nested(nested, visit);
  }
}

bool any_nested(const Symbol& graph, FunctionRef<bool(const Node&)> test) {
  bool found = false;
  visit_nested(graph, [&](const Node& node) { found = found || test(node); });
  return found;
}

const DynamicOperator* as_dynamic(const Node& node) {
  return dynamic_cast<const DynamicOperator*>(node.kernel().get());
}

bool has_dynamic_nodes(const Symbol& graph) {
  return any_nested(graph, [](const Node& node) { return as_dynamic(node) != nullptr; });
}

Node inferred_alone(const Node& node, std::span<const GraphInput> inputs) {
  std::vector<Node> nodes;
  std::vector<Value> values;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    nodes.push_back(Node::variable(std::to_string(i)));
    values.push_back({i});
  }
  nodes.push_back(node.with_inputs(std::move(values)));
  return Symbol(std::move(nodes), {}).infer(inputs).nodes().back();
}

void require_known_operators(const Symbol& graph) {
  std::set<std::string> unknown;
  std::set<std::string> python_operators;
  std::set<std::string> quantized;
  visit_nested(graph, [&](const Node& node) {
    if (!node.is_unknown()) return;
    if (node.op() == "Custom") {
      python_operators.insert(node.attrs().get("op_type", "?"));
    } else {
      const bool is_quantized = lower_case(node.attrs().get("quantized", "")) == "true";
      (is_quantized ? quantized : unknown).insert(node.op());
    }
  });
  std::vector<std::string> problems;
  if (!quantized.empty()) {
    problems.push_back("its quantized " + join({quantized.begin(), quantized.end()}) +
                       " nodes are not in a form that MXNet 1.x writes");
  }
  if (!unknown.empty()) {
    problems.push_back("unknown operators: " + join({unknown.begin(), unknown.end()}) +
                       " (load the library that defines them, if there is one)");
  }
  if (!python_operators.empty()) {
    problems.push_back("its Custom operators (" +
                       join({python_operators.begin(), python_operators.end()}) +
                       ") were Python code, which the file does not hold; write replacements and "
                       "register each with register_operator, as \"Custom:\" plus its name");
  }
  if (!problems.empty()) fail("{}", fmt::join(problems, "; "));
}

std::vector<GraphInput> inputs_of(const Node& node) {
  std::vector<GraphInput> inputs(node.inputs().size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.has_specs()) inputs[i] = {node.input_specs()[i], false, node.input_value(i)};
    inputs[i].constant = node.is_constant_input(i);
  }
  return inputs;
}

std::vector<GraphInput> inputs_of(const Symbol& graph) {
  std::vector<GraphInput> inputs;
  for (const int input : graph.inputs()) inputs.push_back(describe(graph, {input}));
  return inputs;
}

GraphInput describe(const Symbol& graph, Value value) {
  const Node& source = graph.producer(value);
  if (!source.has_specs()) return {.constant = source.is_constant()};
  return {graph.spec_of(value), source.is_constant(), source.output_value(value.output)};
}

bool has_effects(const Symbol& graph, bool training) {
  return std::ranges::any_of(graph.nodes(),
                             [&](const Node& node) { return node.has_effects(training); });
}

bool was_invoked_for_training(const Symbol& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.invocation().training == true || node.invocation().backward;
  });
}

std::vector<int> shape_inputs_of(const Symbol& graph) {
  const auto has_shape_inputs = [](const Node& node) {
    return node.kernel() && !node.kernel()->shape_inputs().empty();
  };
  if (!any_nested(graph, has_shape_inputs)) return {};
  const Symbol flat = flatten_subgraphs(graph);
  std::vector<bool> is_read(flat.nodes().size());
  for (auto node = flat.nodes().rbegin(); node != flat.nodes().rend(); ++node) {
    if (!node->kernel()) continue;
    for (const int input : node->kernel()->shape_inputs())
      is_read[node->inputs()[input].node] = true;
    if (!is_read[node->index()] || node->kernel()->reads_only_shapes()) continue;
    for (const Value input : node->inputs()) is_read[input.node] = true;
  }
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(flat.inputs()); ++i) {
    if (is_read[flat.inputs()[i]]) positions.push_back(i);
  }
  return positions;
}

bool gives_shape_values(const Node& node) {
  if (!node.has_specs() || node.num_outputs() == 0) return false;
  for (int output = 0; output < node.num_outputs(); ++output) {
    if (!node.output_value(output)) return false;
  }
  return true;
}

Node with_body(const Node& node, Symbol body) {
  Subgraph subgraph = *node.subgraph();
  subgraph.body = std::move(body);
  return Node::call(std::move(subgraph), node.name(), node.inputs(), node.attrs());
}

Symbol inferred_body(const Node& node) {
  require(node.subgraph() != nullptr, "node '{}' is not a subgraph", node.name());
  const bool is_known = node.specs_ && node.specs_->body;
  const Symbol& body = is_known ? *node.specs_->body : node.subgraph()->body;
  return body.infer(std::span<const GraphInput>(inputs_of(node)).first(body.inputs().size()));
}

double flops_of(const Node& node) {
  if (!node.has_specs()) return 0;
  if (node.kernel()) return node.kernel()->flops(node.input_specs(), node.output_specs());
  if (node.subgraph() == nullptr) return 0;
  const Symbol body = inferred_body(node);
  double total = 0;
  for (const Node& inner : body.nodes()) total += flops_of(inner);
  return total;
}

bool reads_empty_tensor(const Node& node) {
  return node.has_specs() && std::ranges::any_of(node.input_specs(), [](const TensorSpec& spec) {
           return spec.shape.num_elements() == 0;
         });
}

std::string name_of_node(const std::string& op) {
  return lower_case(op.substr(std::min(op.find_first_not_of('_'), op.size() - 1)));
}

std::string location_of(const Node& node) {
  return node.sequence() > 0 ? node.block() : node.name();
}

}  // namespace parton
