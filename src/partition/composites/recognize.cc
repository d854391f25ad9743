#include "partition/composites/recognize.h"

#include <algorithm>
#include <map>

#include <parton/lowering.h>

#include "graph/analysis.h"
#include "graph/splice.h"
#include "partition/composites/match.h"
#include "tensor/lowering/graph_lowering.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

struct Recognized {
  std::set<int> nodes;
  Symbol replacement;
  std::vector<Value> operands;
};

// By their last nodes. No two share a node.
std::map<int, Recognized> find_composites(const Symbol& graph,
                                          FunctionRef<bool(const Node&)> takes) {
  const Uses uses(graph);
  std::map<int, Recognized> found;
  std::vector<bool> is_taken(graph.nodes().size());
  const auto attempt = [&](FunctionRef<bool(CompositeMatch&)> search) {
    CompositeMatch match(graph, uses);
    if (!search(match) || std::ranges::any_of(match.nodes, [&](int i) { return is_taken[i]; }))
      return;
    std::vector<GraphInput> inputs;
    for (const Value operand : match.operands) inputs.push_back({graph.spec_of(operand)});
    const Value last{static_cast<int>(match.replacement.size()) - 1};
    const Symbol replacement = Symbol(std::move(match.replacement), {last}).infer_all(inputs);
    const auto is_accepted = [&](const Node& node) { return node.is_variable() || takes(node); };
    if (!std::ranges::all_of(replacement.nodes(), is_accepted)) return;
    for (const int node : match.nodes) is_taken[node] = true;
    found.emplace(match.result().node, Recognized{match.nodes, replacement, match.operands});
  };
  for (const Node& node : graph.nodes()) {
    if (node.op() == "core.matmul") {
      attempt([&](CompositeMatch& match) { return match_attention(match, node); });
    } else if (node.op() == "core.divide" || node.op() == "core.multiply") {
      for (const int side : {0, 1}) {
        attempt([&](CompositeMatch& match) { return match_normalization(match, node, side); });
      }
    }
  }
  return found;
}

}  // namespace

bool CompositeMatch::take(const Node& node, std::string_view op) {
  if (node.op() == op) nodes.insert(node.index());
  return node.op() == op;
}

std::optional<double> CompositeMatch::scalar(const Node& node) {
  if (node.op() != "core.constant" || node.output_specs()[0].shape.num_elements() != 1)
    return std::nullopt;
  const TracePause eager;
  return invoke(node.op(), {}, node.attrs())[0].item<double>();
}

bool CompositeMatch::is_self_contained() const {
  std::map<int, int> reads;
  for (const int node : nodes) {
    for (const Value input : graph.node(node).inputs()) ++reads[input.node];
  }
  return std::ranges::all_of(
      nodes, [&](int node) { return node == result().node || reads[node] == uses.count({node}); });
}

Value CompositeMatch::operand(Value outer) {
  operands.push_back(outer);
  replacement.push_back(Node::variable(std::to_string(operands.size())));
  return {static_cast<int>(replacement.size()) - 1};
}

Value CompositeMatch::add(std::string_view op, std::vector<Value> inputs, const Options& attrs) {
  replacement.push_back(Node::apply(op, "part", std::move(inputs), attrs));
  return {static_cast<int>(replacement.size()) - 1};
}

Value CompositeMatch::filled(const Shape& shape, double value, DType dtype) {
  const Tensor element = converted(Tensor::from(std::vector{value}, {}), dtype);
  return add("core.broadcast", {add("core.constant", {}, constant_attrs(element))},
             {{"shape", shape}});
}

std::vector<std::vector<int>> recognize_composites(LoweredGraph& lowered,
                                                   std::span<const GraphInput> inputs,
                                                   FunctionRef<bool(const Node&)> takes) {
  const Symbol graph = lowered.graph;
  const std::map<int, Recognized> matches = find_composites(graph, takes);
  std::vector<std::vector<int>> origins;
  if (matches.empty()) {
    for (const int origin : lowered.origins) origins.push_back({origin});
    return origins;
  }

  std::vector<Node> nodes;
  std::vector<Value> firsts;  // Where each node's first output is now.
  const auto moved = [&](std::vector<Value> values) {
    for (Value& value : values)
      value = {firsts[value.node].node, firsts[value.node].output + value.output};
    return values;
  };
  for (const Node& node : graph.nodes()) {
    const auto add = [&](Node added) {
      nodes.push_back(std::move(added));
      origins.push_back({lowered.origins[node.index()]});
      return Value{static_cast<int>(nodes.size()) - 1};
    };
    const auto found = matches.find(node.index());
    if (found == matches.end()) {
      firsts.push_back(add(node.with_inputs(moved(node.inputs()))));
      continue;
    }
    const Recognized& match = found->second;
    const auto add_piece = [&](const Node& piece) -> std::vector<Value> {
      const bool moves = piece.op() == "core.reshape" || piece.op() == "core.broadcast";
      if (moves && piece.input_specs() == piece.output_specs()) return piece.inputs();
      const Value value = add(piece.with_name(node.name()).with_block(node.block()));
      if (piece.op().ends_with("_norm") || piece.op() == "core.attention") {
        for (const int part : match.nodes) origins.back().push_back(lowered.origins[part]);
      }
      return {value};
    };
    firsts.push_back(splice(match.replacement, moved(match.operands), add_piece)[0]);
  }

  const Symbol whole(std::move(nodes), moved(graph.outputs()));
  const std::vector<bool> needed = needed_after_lowering(whole);
  lowered = {keep_nodes(whole, needed).infer_all(inputs), {}};
  std::vector<std::vector<int>> kept;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) lowered.origins.push_back(kept.emplace_back(std::move(origins[i])).front());
  }
  return kept;
}

}  // namespace parton
