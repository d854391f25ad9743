#include <algorithm>
#include <array>

#include <parton/symbol.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

// An operator ignores `__hidden__` attributes, so its node has to keep them.
Node with_hidden_attrs(const Node& node, const Options& attrs) {
  Options hidden;
  for (const auto& [key, value] : attrs) {
    if (is_hidden_key(key)) hidden.set(key, value);
  }
  return hidden.empty() ? node : node.with_attrs(hidden);
}

const ShapeValue& value_at(const std::vector<ShapeValue>& values, int index) {
  static const ShapeValue unknown;
  return index >= 0 && index < std::ssize(values) ? values[index] : unknown;
}

}  // namespace

struct Node::Definition {
  std::string op;
  std::string name;
  Options attrs{};
  std::string block{};
  Invocation invocation{};
  int num_outputs = 1;
  std::shared_ptr<const Operator> kernel{};
  std::shared_ptr<const Subgraph> subgraph{};
  std::vector<Symbol> nested_graphs{};
  std::vector<int> state_inputs{};
  std::array<bool, 2> has_effects{};  // In prediction, in training.
  bool variable = false;
};

Node::Node(Definition definition, std::vector<Value> inputs)
    : definition_(std::make_shared<const Definition>(std::move(definition))),
      inputs_(std::move(inputs)),
      variable_(definition_->variable) {
  check_input_count();
}

Node Node::variable(std::string name, Options attrs) {
  return {{.op = "null", .name = std::move(name), .attrs = std::move(attrs), .variable = true}, {}};
}

Node Node::apply(std::string_view op, std::string name, std::vector<Value> inputs,
                 const Options& attrs) {
  return with_hidden_attrs(apply(Operator::create(op, attrs), std::move(name), std::move(inputs)),
                           attrs);
}

Node Node::apply(std::shared_ptr<const Operator> op, std::string name, std::vector<Value> inputs,
                 std::string block, const Invocation& invocation) {
  require(op != nullptr, "node '{}' was given no operator", name);
  const Operator& applied = *op;
  const auto has_effects = [&](bool training) {
    const Behavior behavior = applied.behavior(training);
    return behavior.random || behavior.updates_state;
  };
  const auto* const dynamic = dynamic_cast<const DynamicOperator*>(op.get());
  return {{.op = op->schema().name,
           .name = std::move(name),
           .attrs = op->attrs(),
           .block = std::move(block),
           .invocation = invocation,
           .num_outputs = op->num_outputs(),
           .kernel = std::move(op),
           .nested_graphs = dynamic != nullptr ? dynamic->graphs() : std::vector<Symbol>(),
           .state_inputs = applied.state_inputs(),
           .has_effects = {has_effects(false), has_effects(true)}},
          std::move(inputs)};
}

Node Node::call(Subgraph subgraph, std::string name, std::vector<Value> inputs, Options attrs) {
  const Symbol& body = subgraph.body;
  Definition definition{.op = "_CachedOp",
                        .name = std::move(name),
                        .attrs = std::move(attrs),
                        .num_outputs = static_cast<int>(body.outputs().size())};
  const std::vector<bool> is_state = state_variables(body);
  for (int i = 0; i < std::ssize(body.inputs()); ++i) {
    if (is_state[body.inputs()[i]]) definition.state_inputs.push_back(i);
  }
  for (const Node& node : body.nodes()) {
    definition.has_effects[0] |= node.has_effects(false);
    definition.has_effects[1] |= node.has_effects(true);
  }
  definition.subgraph = std::make_shared<const Subgraph>(std::move(subgraph));
  return {std::move(definition), std::move(inputs)};
}

Node Node::unknown(std::string op, std::string name, std::vector<Value> inputs, Options attrs,
                   int num_outputs, std::vector<Symbol> nested_graphs) {
  return {{.op = std::move(op),
           .name = std::move(name),
           .attrs = std::move(attrs),
           .num_outputs = num_outputs,
           .nested_graphs = std::move(nested_graphs)},
          std::move(inputs)};
}

void Node::check_input_count() const {
  if (kernel()) parton::check_input_count(*kernel(), inputs_.size());
  require(!is_variable() || inputs_.empty(), "variable '{}' cannot have inputs", name());
  if (subgraph() != nullptr) {
    const std::size_t needed = subgraph()->body.inputs().size();
    require(inputs_.size() >= needed, "subgraph '{}' got {} inputs, but its body has {}", name(),
            inputs_.size(), needed);
  }
}

const std::string& Node::op() const { return definition_->op; }
const Invocation& Node::invocation() const { return definition_->invocation; }
const std::string& Node::name() const { return definition_->name; }
const Options& Node::attrs() const { return definition_->attrs; }
const std::string& Node::block() const { return definition_->block; }
int Node::num_outputs() const { return definition_->num_outputs; }
bool Node::is_unknown() const { return !is_variable() && !kernel() && subgraph() == nullptr; }
const std::shared_ptr<const Operator>& Node::kernel() const { return definition_->kernel; }
const Subgraph* Node::subgraph() const { return definition_->subgraph.get(); }
const std::vector<Symbol>& Node::nested_graphs() const { return definition_->nested_graphs; }
const std::vector<int>& Node::state_inputs() const { return definition_->state_inputs; }
bool Node::has_effects(bool training) const { return definition_->has_effects[training ? 1 : 0]; }

const std::string& Node::written_op() const {
  return invocation().op != nullptr ? invocation().op->name : op();
}

TensorSpec Node::declared_spec() const {
  return with_context(
      [&] { return fmt::format("variable '{}'", name()); },
      [&] {
        return TensorSpec{
            attrs().get("__shape__", Shape::unknown()),
            dtype_from_mxnet_flag(attrs().get("__dtype__", 0)).value_or(DType::float32)};
      });
}

const Node::Specs& Node::specs() const {
  require(has_specs(), "the shapes of node '{}' are not known; give a sample for each input",
          name());
  ++shape_reads;
  return *specs_;
}

const TensorSpecs& Node::input_specs() const { return specs().inputs; }
const TensorSpecs& Node::output_specs() const { return specs().outputs; }

bool Node::is_constant_input(int index) const {
  require(index >= 0 && index < std::ssize(inputs_), "node '{}' has no input {}", name(), index);
  return index < std::ssize(constant_inputs_) && constant_inputs_[index];
}

const ShapeValue& Node::input_value(int index) const {
  return value_at(specs().input_values, index);
}

const ShapeValue& Node::output_value(int index) const {
  return value_at(specs().output_values, index);
}

Node Node::with_inputs(std::vector<Value> inputs) const {
  Node node = *this;
  node.inputs_ = std::move(inputs);
  if (node.inputs_.size() != inputs_.size()) node.check_input_count();
  return node;
}

Node Node::with_name(std::string name) const {
  Definition definition = *definition_;
  definition.name = std::move(name);
  Node node = *this;
  node.definition_ = std::make_shared<const Definition>(std::move(definition));
  return node;
}

Node Node::with_block(std::string path) const {
  if (path == block()) return *this;
  Definition definition = *definition_;
  definition.block = std::move(path);
  return Node(std::move(definition), inputs_).with_sequence(sequence_);
}

Node Node::with_sequence(int sequence) const {
  Node node = *this;
  node.sequence_ = sequence;
  return node;
}

Node Node::with_attrs(const Options& attrs) const {
  Definition definition = *definition_;
  for (const auto& [key, value] : attrs) definition.attrs.set(key, value);
  const bool all_hidden =
      std::ranges::all_of(attrs, [](const auto& entry) { return is_hidden_key(entry.first); });
  if (!kernel() || all_hidden) return Node(std::move(definition), inputs_).with_sequence(sequence_);
  return with_new_operator(definition.attrs, nested_graphs());
}

Node Node::with_nested_graphs(const std::vector<Symbol>& graphs) const {
  return with_new_operator(attrs(), graphs);
}

Node Node::with_new_operator(const Options& attrs, const std::vector<Symbol>& graphs) const {
  const Node node =
      apply(create_with_graphs(op(), attrs, graphs), name(), inputs_, block(), invocation());
  return with_hidden_attrs(node, attrs).with_sequence(sequence_);
}

}  // namespace parton
