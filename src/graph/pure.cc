#include "graph/pure.h"

#include <algorithm>
#include <map>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"

namespace parton {
namespace {

constexpr const char* pure_name = "_pure";
constexpr const char* wrapped_op_key = "pure_op";
constexpr const char* wrapped_mode_key = "pure_training";

// Its other attributes are those of the operator that it wraps.
class Pure final : public Operator {
 public:
  int num_inputs() const override { return inner_->num_inputs() + (behavior_.random ? 1 : 0); }
  int num_outputs() const override {
    return inner_->num_outputs() + static_cast<int>(states_.size());
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs specs;
    for (int i = 0; i < inner_->num_inputs(); ++i) specs.push_back(inputs[i]);
    std::vector<ShapeValue> values(specs.size());
    for (const int input : shape_inputs()) values[input] = inputs.value(input);
    if (behavior_.random) inputs.expect(inner_->num_inputs(), key_spec());
    TensorSpecs outputs = infer_outputs(*inner_, specs, values);
    for (const int state : states_) outputs.push_back(specs[state]);
    return outputs;
  }

  std::vector<int> shape_inputs() const override { return inner_->shape_inputs(); }
  bool takes_16_bit_floats() const override { return inner_->takes_16_bit_floats(); }
  bool is_random() const { return behavior_.random; }

  Behavior behavior(bool /*training*/) const override {
    return {.passes_input = behavior_.passes_input};
  }

  void compute(const KernelArgs& args) const override {
    KernelArgs inner = args;
    inner.inputs = args.inputs.first(inner_->num_inputs());
    inner.outputs = args.outputs.first(inner_->num_outputs());
    inner.new_states = args.outputs.last(states_.size());
    inner.training = training_;
    if (behavior_.random) inner.random_key = *args.inputs.back().as<std::int64_t>();
    inner_->compute(inner);
  }

  // New states have no gradient.
  Tensors gradient(const GradientArgs& args) const override {
    const int inputs = inner_->num_inputs();
    const int outputs = inner_->num_outputs();
    return inner_->gradient({first_of(args.inputs, inputs), first_of(args.outputs, outputs),
                             first_of(args.output_grads, outputs), first_of(args.needed, inputs),
                             training_, key_in(args.inputs)});
  }

  Tensors lower(const LoweringArgs& args) const override {
    return inner_->lower({first_of(args.inputs, inner_->num_inputs()),
                          first_of(args.outputs, inner_->num_outputs()), training_,
                          key_in(args.inputs)});
  }

  std::size_t scratch_bytes(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs,
                            int num_threads) const override {
    return inner_->scratch_bytes(inputs.first(inner_->num_inputs()),
                                 outputs.first(inner_->num_outputs()), num_threads);
  }

  double flops(std::span<const TensorSpec> inputs,
               std::span<const TensorSpec> outputs) const override {
    return inner_->flops(inputs.first(inner_->num_inputs()), outputs.first(inner_->num_outputs()));
  }

 protected:
  void fields(Fields& fields) override {
    for (auto& [key, value] : attrs_) fields.optional(key, value);
  }

  void configure(const Options& attrs) override {
    attrs_.assign(attrs.begin(), attrs.end());
    Options inner = attrs;
    inner.erase(wrapped_op_key);
    inner.erase(wrapped_mode_key);
    const auto name = attrs.get<std::string>(wrapped_op_key);
    require(name != pure_name, "it cannot wrap itself");
    inner_ = create(name, inner);
    training_ = attrs.get<bool>(wrapped_mode_key);
    behavior_ = inner_->behavior(training_);
    states_ = updated_inputs(*inner_, behavior_);
  }

 private:
  template <class List>
  static List first_of(const List& list, int count) {
    return List(list.begin(), list.begin() + count);
  }
  Tensor key_in(const Tensors& inputs) const { return behavior_.random ? inputs.back() : Tensor(); }

  std::vector<Options::Entry> attrs_;
  std::shared_ptr<const Operator> inner_;
  bool training_ = false;
  Behavior behavior_;
  std::vector<int> states_;
};

const bool pure_is_registered = []() noexcept {
  register_operator<Pure>({pure_name});
  return true;
}();

// A node's pure form. Its random keys go in at `first_key` among its inputs, and the updates in
// `effects` refer to the node's own inputs.
struct PureNode {
  Node node;
  Effects effects;
  std::size_t first_key;
};

PureGraph make_pure_at(const Symbol& graph, bool training, int outer_sequence);

PureNode pure_operator(const Node& node, bool training, int sequence) {
  require(as_dynamic(node) == nullptr, "the effects of {} depend on the data", node.op());
  const Behavior behavior = node.kernel()->behavior(training);
  Effects effects;
  if (behavior.random) effects.draws.push_back(sequence);
  for (const int state : updated_inputs(*node.kernel(), behavior)) {
    effects.updates.push_back({sequence, state, behavior.state_momentum});
  }
  const std::vector<Value> inputs(node.inputs().size() + effects.draws.size());
  return {Node::apply(as_pure_function(*node.kernel(), training), node.name(), inputs, node.block(),
                      {.op = &node.kernel()->schema()})
              .with_sequence(node.sequence()),
          std::move(effects), node.inputs().size()};
}

PureNode pure_subgraph(const Node& node, bool training, int sequence) {
  Subgraph subgraph = *node.subgraph();
  const std::size_t first_key = subgraph.body.inputs().size();
  PureGraph body = make_pure_at(subgraph.body, training, sequence);
  subgraph.body = body.graph;
  subgraph.had_effects = true;
  const std::vector<Value> inputs(node.inputs().size() + body.effects.draws.size());
  return {Node::call(std::move(subgraph), node.name(), inputs, node.attrs())
              .with_block(node.block())
              .with_sequence(node.sequence()),
          std::move(body.effects), first_key};
}

// The `position`th draw or update of a node.
struct Effect {
  int sequence;
  int node;
  int position;
  auto operator<=>(const Effect& other) const = default;
};

// Nodes that no block traced take their place in the program from the node that holds them.
PureGraph make_pure_at(const Symbol& graph, bool training, int outer_sequence) {
  std::map<int, PureNode> pure_nodes;
  std::vector<Effect> draws;
  std::vector<Effect> updates;
  for (const Node& node : graph.nodes()) {
    if (!node.has_effects(training)) continue;
    const int sequence = node.sequence() > 0 ? node.sequence() : outer_sequence;
    PureNode pure = (node.kernel() ? pure_operator : pure_subgraph)(node, training, sequence);
    for (int i = 0; i < std::ssize(pure.effects.draws); ++i) {
      draws.push_back({pure.effects.draws[i], node.index(), i});
    }
    for (int i = 0; i < std::ssize(pure.effects.updates); ++i) {
      updates.push_back({pure.effects.updates[i].sequence, node.index(), i});
    }
    pure_nodes.emplace(node.index(), std::move(pure));
  }
  std::sort(draws.begin(), draws.end());
  std::sort(updates.begin(), updates.end());

  Effects effects;
  SymbolBuilder builder;
  std::vector<int> new_index(graph.nodes().size());
  for (const int input : graph.inputs()) new_index[input] = builder.add(graph.node(input)).node;
  std::map<int, std::vector<Value>> keys;  // By the node that reads them.
  for (const Effect& draw : draws) {
    keys[draw.node].push_back(builder.add(Node::variable("random_key")));
    effects.draws.push_back(draw.sequence);
  }
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) continue;
    std::vector<Value> inputs = renumbered(node.inputs(), new_index);
    const auto pure = pure_nodes.find(node.index());
    if (pure != pure_nodes.end()) {
      const std::vector<Value>& own = keys[node.index()];
      inputs.insert(inputs.begin() + static_cast<std::ptrdiff_t>(pure->second.first_key),
                    own.begin(), own.end());
    }
    const Node& form = pure != pure_nodes.end() ? pure->second.node : node;
    new_index[node.index()] = builder.add(form.with_inputs(std::move(inputs))).node;
  }

  std::vector<Value> outputs = renumbered(graph.outputs(), new_index);
  for (const auto& [sequence, index, position] : updates) {
    const Node& node = graph.node(index);
    Effects::Update update = pure_nodes.at(index).effects.updates[position];
    const int state = node.inputs()[update.input].node;
    if (!graph.node(state).is_variable()) continue;
    update.input = new_index[state];  // The variables come first, so this is its position.
    effects.updates.push_back(update);
    outputs.push_back({new_index[index], node.num_outputs() + position});
  }
  return {remove_dead_nodes(builder.build(std::move(outputs))), std::move(effects)};
}

}  // namespace

PureGraph make_pure(const Symbol& graph, bool training) {
  if (!has_effects(graph, training)) return {graph};
  PureGraph pure = make_pure_at(graph, training, 0);
  std::vector<GraphInput> inputs = inputs_of(graph);
  inputs.resize(pure.graph.inputs().size(), {key_spec()});
  pure.graph = pure.graph.infer(inputs);
  return pure;
}

Node pure_form(const Node& node, bool training) {
  if (!node.has_effects(training)) return node;
  const std::vector<GraphInput> described = inputs_of(node);
  std::vector<Node> nodes;
  std::vector<Value> inputs;
  for (const Value input : node.inputs()) {
    nodes.push_back(Node::variable(std::to_string(nodes.size())));
    inputs.push_back(
        {static_cast<int>(std::ranges::find(node.inputs(), input) - node.inputs().begin())});
  }
  nodes.push_back(node.with_inputs(std::move(inputs)));
  const Symbol alone(std::move(nodes), {{static_cast<int>(described.size())}});
  return make_pure(alone.infer(described), training).graph.nodes().back();
}

bool reads_random_key(const Node& node) {
  const auto* const pure = dynamic_cast<const Pure*>(node.kernel().get());
  return pure != nullptr && pure->is_random();
}

std::shared_ptr<const Operator> as_pure_function(const Operator& op, bool training) {
  Options attrs = op.attrs();
  attrs.set(wrapped_op_key, op.schema().name);
  attrs.set(wrapped_mode_key, training);
  return Operator::create(pure_name, attrs);
}

}  // namespace parton
