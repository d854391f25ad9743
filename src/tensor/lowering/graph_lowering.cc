// Lowering a whole graph, step by step, until its nodes are kept.
#include "tensor/lowering/graph_lowering.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

constexpr int max_lowering_depth = 32;

// Constants in the node's place, if each of its outputs is a shape value or has no elements.
std::optional<Symbol> known_outputs(const Node& node) {
  for (int output = 0; output < node.num_outputs(); ++output) {
    if (!node.output_value(output) && node.output_specs()[output].shape.num_elements() > 0)
      return std::nullopt;
  }
  std::vector<Node> nodes;
  std::vector<Value> outputs;
  for (const TensorSpec& spec : node.output_specs()) {
    const auto output = static_cast<int>(nodes.size());
    const Tensor elements =
        Tensor::from(node.output_value(output).value_or(std::vector<std::int64_t>()), spec.shape);
    nodes.push_back(
        Node::apply("core.constant", "", {}, constant_attrs(converted(elements, spec.dtype))));
    outputs.push_back({output});
  }
  return Symbol(std::move(nodes), std::move(outputs)).infer_all({});
}

bool is_core_arithmetic_on_16_bits(const Node& node) {
  return is_core_operator(node.op()) && !node.kernel()->takes_16_bit_floats() &&
         std::ranges::any_of(node.input_specs(), is_16_bit, &TensorSpec::dtype);
}

// What takes the node's place, or nothing if it stays.
std::optional<Symbol> pieces_of(const Node& node, FunctionRef<bool(const Node&)> keeps, int depth) {
  require(depth < max_lowering_depth, "the lowering of {} never ends", node.op());
  if (!node.kernel() || node.has_effects(false) || node.op() == "core.constant")
    return std::nullopt;
  if (std::optional<Symbol> constants = known_outputs(node)) return constants;
  if (!reads_empty_tensor(node) && !is_core_arithmetic_on_16_bits(node) && keeps(node))
    return std::nullopt;
  return with_context([&] { return node.op(); },
                      [&] { return lowering_of(*node.kernel(), inputs_of(node), false); });
}

class GraphLowering {
 public:
  GraphLowering(const Symbol& graph, FunctionRef<bool(const Node&)> keeps) : keeps_(keeps) {
    std::vector<Value> variables;
    std::vector<GraphInput> inputs;
    for (const int input : graph.inputs()) {
      origin_ = &graph.node(input);
      variables.push_back({append(*origin_)});
      inputs.push_back({graph.spec_of({input}), origin_->is_constant(), origin_->output_value(0)});
    }
    const std::vector<Value> outputs = splice(graph, variables, [&](const Node& node) {
      origin_ = &graph.node(node.index());
      try {
        return expand(node, 0);
      } catch (const Error& error) {
        rethrow_at({location_of(node), error.what()});
      }
    });
    const Symbol whole(std::move(nodes_), outputs);
    const std::vector<bool> needed = needed_after_lowering(whole);
    result_.graph = keep_nodes(whole, needed).infer_all(inputs);
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) result_.origins.push_back(origins_[i]);
    }
  }

  LoweredGraph take() && { return std::move(result_); }

 private:
  // `node` has its specs, but reads values of the new graph.
  std::vector<Value> expand(const Node& node, int depth) {
    const std::optional<Symbol> pieces = pieces_of(node, keeps_, depth);
    if (!pieces) return add(node);
    return splice(*pieces, node.inputs(),
                  [&](const Node& piece) { return expand(piece, depth + 1); });
  }

  std::vector<Value> add(const Node& node) {
    int index = -1;
    if (is_core_operator(node.op())) {
      GraphKey key;
      key.add(node);
      key.add_all(node.inputs());
      const auto [known, is_new] = equal_nodes_.try_emplace(std::move(key).take(), nodes_.size());
      if (!is_new) index = known->second;
    }
    if (index < 0) {
      index = append(node.with_name(origin_->name())
                         .with_block(origin_->block())
                         .with_sequence(origin_->sequence()));
    }
    std::vector<Value> outputs(node.num_outputs(), {index});
    for (int i = 0; i < node.num_outputs(); ++i) outputs[i].output = i;
    return outputs;
  }

  int append(Node node) {
    nodes_.push_back(std::move(node));
    origins_.push_back(origin_->index());
    return static_cast<int>(nodes_.size()) - 1;
  }

  FunctionRef<bool(const Node&)> keeps_;
  const Node* origin_ = nullptr;  // The node of the given graph whose turn it is.
  std::vector<Node> nodes_;
  std::vector<int> origins_;
  std::unordered_map<std::string, int> equal_nodes_;
  LoweredGraph result_;
};

}  // namespace

void visit_lowered(const Node& node, FunctionRef<bool(const Node&)> keeps,
                   FunctionRef<void(const Node&)> visit, int depth) {
  const std::optional<Symbol> pieces = pieces_of(node, keeps, depth);
  if (!pieces) return visit(node);
  for (const Node& piece : pieces->nodes()) {
    if (!piece.is_variable()) visit_lowered(piece, keeps, visit, depth + 1);
  }
}

std::vector<bool> needed_after_lowering(const Symbol& graph) {
  std::vector<bool> needed = reaches_outputs(graph);
  for (const Node& node : graph.nodes()) {
    if (node.is_variable() || node.has_effects(false) || node.op() == "core.check")
      needed[node.index()] = true;
  }
  mark_ancestors(graph, needed);
  return needed;
}

LoweredGraph lower(const Symbol& graph, FunctionRef<bool(const Node&)> keeps) {
  return GraphLowering(graph, keeps).take();
}

LoweredGraph lower_to_core(const Symbol& graph) {
  return lower(graph, [](const Node& node) { return is_core_operator(node.op()); });
}

}  // namespace parton
