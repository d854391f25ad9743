#include <algorithm>

#include <parton/symbol.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/symbol_data.h"

namespace parton {

Symbol::Symbol() : data_(std::make_shared<const Data>()) {}

Symbol::Symbol(std::vector<Node> nodes, std::vector<Value> outputs) {
  const auto is_defined_before = [&](Value value, std::ptrdiff_t limit) {
    return value.node >= 0 && value.node < limit && value.output >= 0 &&
           value.output < nodes[value.node].num_outputs();
  };
  std::vector<int> inputs;
  std::vector<std::pair<std::size_t, std::string_view>> names;  // Hashes make them quick to sort.
  names.reserve(nodes.size());
  for (int index = 0; index < std::ssize(nodes); ++index) {
    Node& node = nodes[index];
    node.index_ = index;
    node.specs_ = nullptr;  // They described another graph.
    node.constant_inputs_.clear();
    node.constant_ = false;
    for (const Value input : node.inputs()) {
      if (is_defined_before(input, index)) continue;
      fail("node {} ('{}') reads output {} of node {}, which is not defined before it", index,
           node.name(), input.output, input.node);
    }
    if (!node.is_variable()) continue;
    names.emplace_back(std::hash<std::string>()(node.name()), node.name());
    inputs.push_back(index);
  }
  std::sort(names.begin(), names.end());
  const auto twin = std::adjacent_find(names.begin(), names.end());
  if (twin != names.end()) fail("two variables are named '{}'", twin->second);
  for (const Value output : outputs) {
    require(is_defined_before(output, std::ssize(nodes)),
            "the graph returns output {} of node {}, which does not exist", output.output,
            output.node);
  }
  data_ =
      std::make_shared<const Data>(Data{std::move(nodes), std::move(inputs), std::move(outputs)});
}

const std::vector<Node>& Symbol::nodes() const { return data_->nodes; }
const std::vector<int>& Symbol::inputs() const { return data_->inputs; }
const std::vector<Value>& Symbol::outputs() const { return data_->outputs; }

const Node& Symbol::node(int index) const {
  require(index >= 0 && index < std::ssize(data_->nodes), "the graph has no node {}", index);
  return data_->nodes[index];
}

std::vector<std::string> Symbol::input_names() const {
  std::vector<std::string> names;
  for (const int index : inputs()) names.push_back(node(index).name());
  return names;
}

std::vector<std::string> Symbol::output_names() const {
  std::vector<std::string> names;
  for (const Value output : outputs()) names.push_back(name_of(output));
  return names;
}

std::vector<std::string> Symbol::state_names() const {
  const std::vector<bool> is_state = state_variables(*this);
  std::vector<std::string> names;
  for (const int index : inputs()) {
    if (is_state[index]) names.push_back(node(index).name());
  }
  return names;
}

std::string Symbol::name_of(Value value) const {
  const Node& source = producer(value);
  if (source.is_variable()) return source.name();
  if (const Subgraph* const subgraph = source.subgraph()) {  // Partitioning renames nothing.
    return subgraph->body.name_of(subgraph->body.outputs().at(value.output));
  }
  return source.num_outputs() == 1 ? source.name() + "_output"
                                   : fmt::format("{}_output{}", source.name(), value.output);
}

const TensorSpec& Symbol::spec_of(Value value) const {
  const TensorSpecs& specs = producer(value).output_specs();
  require(value.output >= 0 && value.output < std::ssize(specs), "node '{}' has no output {}",
          producer(value).name(), value.output);
  return specs[value.output];
}

}  // namespace parton
