#include "runtime/differentiate.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "runtime/unrolling.h"
#include "tensor/autograd/backward.h"
#include "tensor/dispatch/shape_tensors.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

using SourceKind = Derivative::Source::Kind;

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
    const auto& [bound, arguments, training, needed, unrolled_layers] = request;
    const PureGraph pure = make_pure(
        flatten_subgraphs(bound.graph).infer_all(bound.describe_inputs(arguments)), training);
    const Symbol graph = unrolled(pure.graph, unrolled_layers);
    result_.effects = pure.effects;
    result_.forward.bindings = bound.bindings;
    result_.forward_specs = arguments;
    while (result_.forward.bindings.size() < graph.inputs().size()) {
      result_.forward.bindings.push_back(
          {.argument = static_cast<int>(result_.forward_specs.size())});
      result_.forward_specs.push_back(key_spec());
    }

    std::vector<Tensors> values;
    Tensors variables;
    std::vector<int> variable_bindings;

    int binding = 0;
    for (const Node& node : graph.nodes()) {
      Tensors outputs;
      std::vector<ShapeValue> known;
      for (int i = 0; i < node.num_outputs(); ++i) {
        outputs.push_back(
            add_argument(node.output_specs()[i], {SourceKind::saved, 0, {node.index(), i}}));
        known.push_back(node.output_value(i));
      }
      outputs = with_shape_values(std::move(outputs), known);
      if (!node.is_variable()) {
        const SiteScope site({node.block()});
        outputs = record_operator(node.kernel(), outputs_at(values, node.inputs()),
                                  std::move(outputs), training, {});
        if (TapeNode* const recorded = outputs[0].impl().origin.node.get()) {
          recorded->name = node.written_op();
          if (used_outputs == nullptr) excuse_failure(*recorded);
        }
      } else if (binding < std::ssize(needed) && needed[binding++]) {
        outputs[0].impl().origin = {std::make_shared<GradientSlot>()};
        outputs[0].impl().origin.slot->set_request(GradReq::write);
        variables.push_back(outputs[0]);
        variable_bindings.push_back(binding - 1);
      }
      values.push_back(std::move(outputs));
    }

    Tensors heads;
    autograd::BackwardOptions options;
    for (int i = 0; i < std::ssize(bound.graph.outputs()); ++i) {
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
    keep_what_is_read(trace_.finish(nonzero).bound, graph);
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
  void excuse_failure(TapeNode& node) {
    node.backward = [this, backward = std::move(node.backward)](const TapeNode::Call& call) {
      try {
        return backward(call);
      } catch (const Error&) {
        if (is_out_of_memory()) throw;
        result_.lacks_a_gradient = true;
        return Tensors();
      }
    };
  }

  void keep_what_is_read(const BoundGraph& backward, const Symbol& forward) {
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
    result_.forward.graph = Symbol(forward.nodes(), std::move(outputs)).infer(inputs_of(forward));
  }

  autograd::ModeScope mode_;
  Trace trace_;
  std::vector<Argument> arguments_;
  Derivative result_;
};

}  // namespace

std::vector<Value> saved_activations(const Derivative& derivative) {
  std::vector<Value> values;
  for (const Derivative::Source& source : derivative.sources) {
    if (source.kind != SourceKind::saved) continue;
    const Node& producer = derivative.forward.graph.producer(source.saved);
    if (!producer.is_variable() && !producer.is_constant()) values.push_back(source.saved);
  }
  return values;
}

void save_in_layouts(Derivative& derivative, const SavedLayouts& layouts) {
  if (layouts.empty()) return;
  const auto transposed = [](Value value, const Shape& axes) {
    return Node::apply("transpose", "saved", {value}, {{"axes", axes}});
  };
  const Symbol forward = derivative.forward.graph;
  SymbolBuilder extended;
  for (const Node& node : forward.nodes()) extended.add(node);
  std::vector<Value> outputs = forward.outputs();
  std::map<int, Shape> ways_back;  // By variable of the backward graph.
  for (std::size_t i = 0; i < derivative.backward.bindings.size(); ++i) {
    const Binding& binding = derivative.backward.bindings[i];
    if (!binding.is_argument()) continue;
    const Derivative::Source source = derivative.sources[binding.argument];
    if (source.kind != SourceKind::saved || !layouts.contains(source.saved)) continue;
    const Shape& axes = layouts.at(source.saved);
    const Node& producer = forward.producer(source.saved);
    outputs[source.index] = extended.add(transposed(source.saved, axes)
                                             .with_block(producer.block())
                                             .with_sequence(producer.sequence()));
    Shape& way_back = ways_back[derivative.backward.graph.inputs()[i]] = axes;
    for (int axis = 0; axis < axes.rank(); ++axis) {
      derivative.backward_specs[binding.argument].shape[axis] =
          forward.spec_of(source.saved).shape[static_cast<int>(axes[axis])];
      way_back[static_cast<int>(axes[axis])] = axis;
    }
  }
  derivative.forward.graph = extended.build(std::move(outputs));
  derivative.backward.graph = rewrite(
      derivative.backward.graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
        if (!ways_back.contains(node.index())) return std::nullopt;
        return builder.add_all(transposed(builder.add(node), ways_back.at(node.index())));
      });
}

Derivative differentiate(const DerivativeRequest& request) {
  return Differentiation(request, nullptr).take();
}

Derivative differentiate(const DerivativeRequest& request, const std::vector<bool>& used_outputs) {
  return Differentiation(request, &used_outputs).take();
}

}  // namespace parton
