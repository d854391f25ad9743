#include "runtime/differentiate.h"

#include <algorithm>
#include <set>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/pure.h"
#include "graph/splice.h"
#include "tensor/autograd/backward.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

using SourceKind = Derivative::Source::Kind;

// Gives the nodes distinct sequence numbers, and returns each random node's place among the draws.
std::vector<int> number_draws(Symbol& graph, bool training) {
  std::vector<Node> nodes = graph.nodes();
  std::vector<Node*> ordered;
  for (Node& node : nodes) {
    if (!node.is_variable()) ordered.push_back(&node);
  }
  std::ranges::stable_sort(ordered, {}, &Node::sequence);
  std::vector<int> draw_of(nodes.size(), -1);
  int sequence = 0;
  int draws = 0;
  for (Node* node : ordered) {
    if (node->kernel()->behavior(training).random) draw_of[node->index()] = draws++;
    *node = node->with_sequence(++sequence);
  }
  graph = Symbol(std::move(nodes), graph.outputs());
  return draw_of;
}

// The way that a pass over the tape would take: through the values that want a gradient.
std::vector<int> bindings_reached(const Symbol& graph, const std::vector<Tensors>& values,
                                  Value output) {
  std::vector<bool> reached(graph.nodes().size());
  const auto visit = [&](Value value) {
    if (wants_gradient(values[value.node][value.output])) reached[value.node] = true;
  };
  visit(output);
  for (int node = output.node; node >= 0; --node) {
    if (reached[node]) std::ranges::for_each(graph.node(node).inputs(), visit);
  }
  std::vector<int> bindings;
  for (int binding = 0; binding < std::ssize(graph.inputs()); ++binding) {
    if (reached[graph.inputs()[binding]]) bindings.push_back(binding);
  }
  return bindings;
}

// Lays the forward graph on a tape as traced tensors, each an argument of a new trace, and runs the
// ordinary backward pass over that. What the pass invokes is the backward graph.
class Differentiation {
 public:
  Differentiation(const DerivativeRequest& request, const std::vector<bool>* used_outputs)
      : mode_(request.training) {
    const auto& [bound, inputs, training, needed] = request;
    Symbol graph = flatten_subgraphs(bound.graph);
    const std::vector<int> draw_of = number_draws(graph, training);
    result_.random_draws =
        static_cast<int>(std::ranges::count_if(draw_of, [](int draw) { return draw >= 0; }));
    graph = graph.infer_all(inputs);

    std::vector<Tensors> values;
    Tensors variables;
    std::vector<int> variable_bindings;
    const auto gather = [&](const std::vector<Value>& list) {
      Tensors tensors;
      for (const Value value : list) tensors.push_back(values[value.node][value.output]);
      return tensors;
    };
    int binding = 0;
    for (const Node& node : graph.nodes()) {
      Tensors outputs;
      for (int i = 0; i < node.num_outputs(); ++i) {
        outputs.push_back(
            add_argument(node.output_specs()[i], {SourceKind::saved, 0, {node.index(), i}}));
      }
      if (!node.is_variable()) {
        const SiteScope site({node.block()});
        const int draw = draw_of[node.index()];
        const Tensor key =
            draw < 0 ? Tensor() : add_argument({{1}, DType::int64}, {SourceKind::random_key, draw});
        outputs = record_operator(node.kernel(), gather(node.inputs()), std::move(outputs),
                                  training, key);
        if (used_outputs == nullptr) excuse_failure(outputs[0].impl().origin.node.get());
      } else if (needed[binding++]) {
        outputs[0].impl().origin = {std::make_shared<GradientSlot>()};
        outputs[0].impl().origin.slot->set_request(GradReq::write);
        variables.push_back(outputs[0]);
        variable_bindings.push_back(binding - 1);
      }
      values.push_back(std::move(outputs));
    }

    Tensors heads;
    autograd::BackwardOptions options;
    for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
      const Value output = graph.outputs()[i];
      result_.reach.push_back(bindings_reached(graph, values, output));
      if (used_outputs != nullptr && !(*used_outputs)[i]) continue;
      heads.push_back(values[output.node][output.output]);
      options.head_grads.push_back(
          add_argument(graph.spec_of(output), {SourceKind::head_gradient, i}));
    }
    const Tensors gradients = gradients_of(heads, variables, options);
    Tensors nonzero;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      nonzero.push_back(gradients[i]);
      result_.bindings.push_back(variable_bindings[i]);
    }
    keep_what_is_read(trace_.finish(nonzero).bound, graph, bound.bindings);
    bring_out_state_updates(training);
  }

  Derivative take() && { return std::move(result_); }

 private:
  struct Argument {
    TensorSpec spec;
    Derivative::Source source;
  };

  Tensor add_argument(const TensorSpec& spec, Derivative::Source source) {
    arguments_.push_back({spec, source});
    return trace_.add_argument("value" + std::to_string(arguments_.size()), spec);
  }

  // An operator without a gradient is no mistake until a pass really goes through it.
  void excuse_failure(TapeNode* node) {
    if (node == nullptr) return;
    node->backward = [this, backward = std::move(node->backward)](const TapeNode::Call& call) {
      try {
        return backward(call);
      } catch (const Error&) {
        if (is_out_of_memory()) throw;
        result_.lacks_a_gradient = true;
        return Tensors();
      }
    };
  }

  void keep_what_is_read(const BoundGraph& backward, const Symbol& forward,
                         const std::vector<Binding>& forward_bindings) {
    const std::vector<bool> read = reaches_outputs(backward.graph);
    result_.backward.graph = keep_nodes(backward.graph, read);
    std::vector<Value> outputs = forward.outputs();
    for (std::size_t i = 0; i < backward.bindings.size(); ++i) {
      if (!read[backward.graph.inputs()[i]]) continue;
      Binding& binding = result_.backward.bindings.emplace_back(backward.bindings[i]);
      if (!binding.is_argument()) continue;
      Argument& argument =
          arguments_[std::exchange(binding.argument, static_cast<int>(result_.sources.size()))];
      if (argument.source.kind == SourceKind::saved) {
        argument.source.index = static_cast<int>(outputs.size());
        outputs.push_back(argument.source.saved);
        binding.holds_weight = forward.producer(argument.source.saved).is_constant();
      }
      result_.sources.push_back(argument.source);
      result_.backward_specs.push_back(argument.spec);
    }
    result_.forward = {Symbol(forward.nodes(), std::move(outputs)), forward_bindings};
  }

  void bring_out_state_updates(bool training) {
    const Symbol& graph = result_.forward.graph;
    std::vector<Node> nodes = graph.nodes();
    std::vector<Value> outputs = graph.outputs();
    std::map<int, Node*> updaters;  // By sequence.
    for (Node& node : nodes) {
      if (node.is_variable() || !node.kernel()->behavior(training).updates_state) continue;
      if (node.kernel()->behavior(training).random) return;  // The plan orders those.
      updaters[node.sequence()] = &node;
    }
    for (const auto& [sequence, node] : updaters) {
      int observed = node->num_outputs();
      for (const int state : node->state_inputs()) {
        const auto input = std::ranges::find(graph.inputs(), node->inputs()[state].node);
        const Value value{node->index(), observed++};
        if (input == graph.inputs().end()) continue;
        const std::shared_ptr<Cell>& cell =
            result_.forward.bindings[input - graph.inputs().begin()].cell;
        if (!cell) continue;
        result_.state_updates.push_back({cell, static_cast<int>(outputs.size()),
                                         node->kernel()->behavior(training).state_momentum});
        outputs.push_back(value);
      }
      *node = Node::apply(as_pure_function(*node->kernel(), training), node->name(), node->inputs())
                  .with_attrs({{written_op_key, node->op()}})
                  .with_block(node->block())
                  .with_sequence(sequence);
    }
    result_.forward.graph = Symbol(std::move(nodes), std::move(outputs));
  }

  autograd::ModeScope mode_;
  Trace trace_;
  std::vector<Argument> arguments_;
  Derivative result_;
};

}  // namespace

std::optional<Derivative> with_images_saved_channels_last(Derivative derivative) {
  const auto transposed = [](Value image, const Shape& axes) {
    return Node::apply("transpose", "saved", {image}, {{"axes", axes}});
  };
  const Symbol forward = derivative.forward.graph;
  SymbolBuilder extended;
  for (const Node& node : forward.nodes()) extended.add(node);
  std::vector<Value> outputs = forward.outputs();
  std::set<int> variables;  // Of the backward graph.
  for (std::size_t i = 0; i < derivative.backward.bindings.size(); ++i) {
    const Binding& binding = derivative.backward.bindings[i];
    if (!binding.is_argument() || binding.holds_weight) continue;
    const Derivative::Source source = derivative.sources[binding.argument];
    Shape& shape = derivative.backward_specs[binding.argument].shape;
    if (source.kind != SourceKind::saved || shape.rank() != 4) continue;
    const Node& producer = forward.producer(outputs[source.index]);
    if (producer.is_variable()) continue;
    outputs[source.index] = extended.add(transposed(outputs[source.index], {0, 2, 3, 1})
                                             .with_block(producer.block())
                                             .with_sequence(producer.sequence()));
    shape = {shape[0], shape[2], shape[3], shape[1]};
    variables.insert(derivative.backward.graph.inputs()[i]);
  }
  if (variables.empty()) return std::nullopt;
  derivative.forward.graph = extended.build(std::move(outputs));
  derivative.backward.graph = rewrite(
      derivative.backward.graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
        if (!variables.contains(node.index())) return std::nullopt;
        return builder.add_all(transposed(builder.add(node), {0, 3, 1, 2}));
      });
  return derivative;
}

Derivative differentiate(const DerivativeRequest& request) {
  return Differentiation(request, nullptr).take();
}

Derivative differentiate(const DerivativeRequest& request, const std::vector<bool>& used_outputs) {
  return Differentiation(request, &used_outputs).take();
}

}  // namespace parton
