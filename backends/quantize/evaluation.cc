#include "evaluation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include <parton/error.h>
#include <parton/ops.h>

namespace parton::quantize {
namespace {

Tensors run_node(const Node& node, const Tensors& inputs) {
  std::vector<Node> nodes;
  std::vector<Value> variables;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    nodes.push_back(Node::variable("input" + std::to_string(i)));
    variables.push_back({i});
  }
  nodes.push_back(node.with_inputs(std::move(variables)));
  std::vector<Value> outputs(node.num_outputs());
  for (int i = 0; i < node.num_outputs(); ++i) outputs[i] = {static_cast<int>(inputs.size()), i};
  return invoke(Symbol(std::move(nodes), std::move(outputs)), inputs);
}

Tensors values_of_variables(const Symbol& graph, const StageContext& context,
                            const Tensors& inputs) {
  const std::vector<Node> data = data_inputs(context.graph());
  Tensors values;
  for (const std::string& name : graph.input_names()) {
    const auto input = std::ranges::find(data, name, &Node::name);
    values.push_back(input != data.end() ? inputs.at(input - data.begin())
                                         : parameter_value(context, name));
  }
  return values;
}

}  // namespace

Constant::Constant(const Symbol& graph, Value value) {
  std::set<int> ancestors;
  for (std::vector<int> pending{value.node}; !pending.empty();) {
    const int index = pending.back();
    pending.pop_back();
    if (!ancestors.insert(index).second) continue;
    for (const Value input : graph.node(index).inputs()) pending.push_back(input.node);
  }
  std::map<int, int> places;
  std::vector<Node> nodes;
  for (const int index : ancestors) {
    const Node& node = graph.node(index);
    key += node.is_variable() ? node.name() : node.op() + ' ' + to_string(node.attrs());
    // The attributes do not tell one body from another.
    if (node.subgraph() != nullptr || !node.nested_graphs().empty()) key += ' ' + node.name();
    std::vector<Value> inputs = node.inputs();
    for (Value& input : inputs) {
      input.node = places.at(input.node);
      key += ' ' + std::to_string(input.node) + ':' + std::to_string(input.output);
    }
    key += '\n';
    places[index] = static_cast<int>(nodes.size());
    nodes.push_back(node.with_inputs(std::move(inputs)));
  }
  key += std::to_string(value.output) + '\n';
  program = Symbol(std::move(nodes), {{places.at(value.node), value.output}});
}

Tensor Constant::compute(const StageContext& context) const {
  Tensors parameters;
  for (const std::string& name : program.input_names()) {
    parameters.push_back(parameter_value(context, name));
  }
  return invoke(program, parameters)[0];
}

std::vector<Node> data_inputs(const Symbol& graph) {
  std::vector<Node> inputs;
  for (const int index : graph.inputs()) {
    if (!graph.node(index).is_constant()) inputs.push_back(graph.node(index));
  }
  return inputs;
}

Tensor parameter_value(const StageContext& context, const std::string& name) {
  Tensor value = context.value_of(name);
  if (!value.defined()) {
    throw Error("it needs the value of '" + name +
                "'; load or initialize the parameters first, and apply it to a block or a graph, "
                "not as a device");
  }
  return value;
}

void evaluate(const StageContext& context, const Tensors& inputs,
              FunctionRef<void(Value, const Tensor&)> observe) {
  const Symbol& graph = context.graph();
  std::vector<Tensors> results(graph.nodes().size());
  const auto release_after = [&](int reader, int producer) {
    const std::vector<int>& readers = context.uses().consumers(producer);
    if (readers.empty() || readers.back() == reader) results[producer].clear();
  };
  auto next_input = inputs.begin();
  for (const Node& node : graph.nodes()) {
    Tensors& outputs = results[node.index()];
    if (!node.is_variable()) {
      Tensors operands;
      for (const Value input : node.inputs()) operands.push_back(results[input.node][input.output]);
      for (const Value input : node.inputs()) release_after(node.index(), input.node);
      outputs = run_node(node, operands);
    } else {
      outputs = {node.is_constant() ? parameter_value(context, node.name()) : *next_input++};
    }
    for (int i = 0; i < std::ssize(outputs); ++i) observe({node.index(), i}, outputs[i]);
    release_after(node.index(), node.index());
  }
}

Tensors outputs_of(const Symbol& graph, const StageContext& context, const Tensors& inputs) {
  return invoke(graph, values_of_variables(graph, context, inputs));
}

void Deviation::add(const Tensor& actual, const Tensor& exact) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (actual.shape() != exact.shape()) return add_squares(infinity, 0);
  const std::vector<float> values = actual.to_vector();
  const std::vector<float> wanted = exact.to_vector();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double error = double{values[i]} - wanted[i];
    if (std::isfinite(error)) {
      add_squares(error * error, double{wanted[i]} * wanted[i]);
    } else if (values[i] != wanted[i] && !(std::isnan(values[i]) && std::isnan(wanted[i]))) {
      add_squares(infinity, 0);
    }
  }
}

void Deviation::add_squares(double of_errors, double of_exact) {
  errors_ += of_errors;
  exact_ += of_exact;
}

double Deviation::relative() const { return errors_ == 0 ? 0 : std::sqrt(errors_ / exact_); }

bool is_finite(const Tensor& x) {
  if (!is_floating(x.dtype())) return true;
  const Tensor floats = cast(x, DType::float32);
  return std::ranges::all_of(floats.values(), [](float value) { return std::isfinite(value); });
}

}  // namespace parton::quantize
