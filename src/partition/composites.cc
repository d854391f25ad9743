// The LayerNorm that is found:
//
//   centered = x - mean(x)
//   y = centered / sqrt(mean(centered * centered) + epsilon) [* gamma] [+ beta]
//
// A product with 1 / sqrt may stand for the division. Epsilon is a literal.
#include "partition/composites.h"

#include <algorithm>
#include <map>
#include <set>

#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/lowering/graph_lowering.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

class LayerNormMatch {
 public:
  LayerNormMatch(const Symbol& graph, const Uses& uses) : graph_(graph), uses_(uses) {}

  // Whether `quotient` normalizes its input `side` by the other one.
  bool find(const Node& quotient, int side) {
    const Node* root = &source(quotient, 1 - side);
    if (quotient.op() == "core.multiply") {
      if (!take(*root, "core.divide") || scalar(source(*root, 0)) != 1) return false;
      root = &source(*root, 1);
    } else if (side != 0) {
      return false;
    }
    const Node& centered = source(quotient, side);
    if (!take(*root, "core.sqrt") || !is_centered(centered) ||
        !is_padded_variance(source(*root, 0), centered) ||
        quotient.output_specs() != centered.output_specs()) {
      return false;
    }
    nodes.insert(quotient.index());
    if (!is_self_contained()) return false;
    gamma = take_by_feature("core.multiply");
    beta = take_by_feature("core.add");
    return true;
  }

  Value result() const { return {*nodes.rbegin()}; }

  std::set<int> nodes;
  Value x;
  int axis = 0;
  double epsilon = 0;
  std::optional<Value> gamma;
  std::optional<Value> beta;

 private:
  const Node& source(const Node& node, int input) const {
    return graph_.producer(node.inputs()[input]);
  }

  bool take(const Node& node, std::string_view op) {
    nodes.insert(node.index());
    return node.op() == op;
  }

  static std::optional<double> scalar(const Node& node) {
    if (node.op() != "core.constant" || node.output_specs()[0].shape.rank() != 0)
      return std::nullopt;
    const TracePause eager;
    return invoke(node.op(), {}, node.attrs())[0].item<double>();
  }

  bool is_centered(const Node& node) {
    if (!take(node, "core.subtract") || !take(source(node, 1), "core.reduce_mean")) return false;
    const auto axes = source(node, 1).attrs().get<Shape>("axes");
    x = node.inputs()[0];
    if (axes.rank() != 1 || source(node, 1).inputs()[0] != x) return false;
    axis = static_cast<int>(axes[0]);
    return true;
  }

  bool is_padded_variance(const Node& sum, const Node& centered) {
    if (!take(sum, "core.add")) return false;
    const std::optional<double> padding = scalar(source(sum, 1));
    const Node& variance = source(sum, 0);
    if (!padding || !take(variance, "core.reduce_mean") ||
        variance.attrs() != source(centered, 1).attrs()) {
      return false;
    }
    epsilon = *padding;
    return take(source(variance, 0), "core.multiply") &&
           source(variance, 0).inputs() == std::vector<Value>(2, {centered.index()});
  }

  // Nothing but the result may be read from outside.
  bool is_self_contained() const {
    std::map<int, int> reads;
    for (const int node : nodes) {
      for (const Value input : graph_.node(node).inputs()) ++reads[input.node];
    }
    return std::ranges::all_of(nodes, [&](int node) {
      return node == result().node || reads[node] == uses_.count({node});
    });
  }

  // Takes the result's one reader too, if it is `op` with a value for each feature.
  std::optional<Value> take_by_feature(std::string_view op) {
    const std::optional<int> reader = uses_.sole_consumer(result());
    if (!reader || graph_.node(*reader).op() != op) return std::nullopt;
    const std::vector<Value>& inputs = graph_.node(*reader).inputs();
    const Value other = inputs[inputs[0] == result() ? 1 : 0];
    const Shape& shape = graph_.spec_of(x).shape;
    const Shape& given = graph_.spec_of(other).shape;
    const int from_end = axis - shape.rank();
    if (given.rank() < -from_end || given.rank() > shape.rank() || given[from_end] != shape[axis] ||
        given.num_elements() != shape[axis]) {
      return std::nullopt;
    }
    nodes.insert(*reader);
    return other;
  }

  const Symbol& graph_;
  const Uses& uses_;
};

Node layer_norm_node(const LayerNormMatch& match, const Node& last, std::vector<Value> inputs) {
  return Node::apply("core.layer_norm", last.name(), std::move(inputs),
                     {{"axis", match.axis}, {"epsilon", match.epsilon}})
      .with_block(last.block());
}

// By their last nodes. No two share a node.
std::map<int, LayerNormMatch> find_layer_norms(const Symbol& graph, const Uses& uses,
                                               FunctionRef<bool(const Node&)> takes) {
  std::map<int, LayerNormMatch> matches;
  for (const Node& node : graph.nodes()) {
    for (int side = 0; side < 2 && (node.op() == "core.divide" || node.op() == "core.multiply");
         ++side) {
      LayerNormMatch match(graph, uses);
      if (!match.find(node, side)) continue;
      const auto& [shape, dtype] = graph.spec_of(match.x);
      const GraphInput vector{{{shape[match.axis]}, dtype}};
      const std::vector<GraphInput> inputs{{{shape, dtype}}, vector, vector};
      if (takes(inferred_alone(layer_norm_node(match, node, std::vector<Value>(3)), inputs))) {
        matches.emplace(match.result().node, std::move(match));
      }
    }
  }
  return matches;
}

}  // namespace

std::vector<std::vector<int>> recognize_composites(LoweredGraph& lowered,
                                                   std::span<const GraphInput> inputs,
                                                   FunctionRef<bool(const Node&)> takes) {
  const Symbol graph = lowered.graph;
  const Uses uses(graph);
  const std::map<int, LayerNormMatch> matches = find_layer_norms(graph, uses, takes);
  std::vector<std::vector<int>> origins;
  if (matches.empty()) {
    for (const int origin : lowered.origins) origins.push_back({origin});
    return origins;
  }

  std::vector<Node> nodes;
  std::vector<int> new_index;
  const auto moved = [&](Value value) { return Value{new_index[value.node], value.output}; };
  const auto moved_all = [&](std::vector<Value> values) {
    std::ranges::transform(values, values.begin(), moved);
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
      new_index.push_back(add(node.with_inputs(moved_all(node.inputs()))).node);
      continue;
    }
    const LayerNormMatch& match = found->second;
    const TensorSpec& x = graph.spec_of(match.x);
    const Options features{{"shape", Shape{x.shape[match.axis]}}};
    const auto vector = [&](std::optional<Value> given, double absent) {
      if (given) return add(Node::apply("core.reshape", node.name(), {moved(*given)}, features));
      const Tensor fill = converted(Tensor::from(std::vector{absent}, {}), x.dtype);
      const Value scalar = add(Node::apply("core.constant", node.name(), {}, constant_attrs(fill)));
      return add(Node::apply("core.broadcast", node.name(), {scalar}, features));
    };
    new_index.push_back(
        add(layer_norm_node(match, node,
                            {moved(match.x), vector(match.gamma, 1), vector(match.beta, 0)}))
            .node);
    for (const int part : match.nodes) origins.back().push_back(lowered.origins[part]);
  }

  const Symbol whole(std::move(nodes), moved_all(graph.outputs()));
  const std::vector<bool> needed = needed_after_lowering(whole);
  lowered = {keep_nodes(whole, needed).infer_all(inputs), {}};
  std::vector<std::vector<int>> kept;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) lowered.origins.push_back(kept.emplace_back(std::move(origins[i])).front());
  }
  return kept;
}

}  // namespace parton
