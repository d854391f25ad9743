#include "passes/bfloat16.h"

#include <algorithm>

#include <parton/ops.h>

#include "passes/passes.h"

namespace parton::hpu {
namespace {

// Returns how many of the product's first inputs the caller must round. A layer is only marked,
// since its rounding depends on the algorithm that it will get. A depthwise convolution is no
// matrix product, and stays in float32.
int mark_as_bfloat16(Op& op, const Graph& graph) {
  if (op.as<op::Attention>() != nullptr) return 3;
  auto* const layer = op.as<op::Layer>();
  if (layer == nullptr)
    return op.as<op::BatchProduct>() != nullptr || op.as<op::FilterGradient>() != nullptr ? 2 : 0;
  if (layer->method == op::Layer::Method::dense ||
      !geometry_of(layer->windows, graph.shape(op.inputs[0]), op.shape()).is_depthwise()) {
    layer->bfloat16 = op::Layer::Bfloat16::rounded;
  }
  return 0;
}

}  // namespace

Value rounded_to_bfloat16(Graph& graph, const Op& reader, Value x, const Settings& settings) {
  const auto first = std::find_if(graph.ops.begin() + x.node, graph.ops.end(), [&](const Op& op) {
    return op.applies(Function::round_to_bfloat16) && op.inputs[0] == x;
  });
  if (first != graph.ops.end()) return {static_cast<int>(first - graph.ops.begin())};
  const Op& source = graph.producer(x);
  const auto* const input = source.as<op::Input>();
  const auto* const folded = source.as<op::Folded>();
  if (folded == nullptr && (input == nullptr || !source.is_constant || !settings.pack_ahead)) {
    return graph.add_part(reader, op::Map{Function::round_to_bfloat16}, {x}, Shape(graph.shape(x)));
  }
  Fold fold =
      folded != nullptr
          ? folded->fold
          : Fold{"weight", {input->index}, [](const Tensors& weights) { return weights[0]; }};
  fold.key += " in bfloat16";
  fold.compute = [exact = std::move(fold.compute)](const Tensors& weights) {
    return cast(cast(exact(weights), DType::bfloat16), DType::float32);
  };
  return graph.add({.operation = op::Folded{std::move(fold)},
                    .inputs = {},
                    .outputs = {graph.spec(x)},
                    .is_constant = true});
}

// Weights of 16 bits must be widened in the registers, which pays only where memory is the limit.
void round_factors(Graph& graph, Op& op, const Settings& settings) {
  constexpr Index few_rows = 6;
  auto& layer = std::get<op::Layer>(op.operation);
  op.inputs[0] = rounded_to_bfloat16(graph, op, op.inputs[0], settings);
  const bool is_stored_narrow = graph.spec(op.inputs[1]).dtype != DType::float32;
  if (layer.method == op::Layer::Method::dense &&
      (is_stored_narrow || op.shape().num_elements() <= few_rows * op.shape()[-1])) {
    layer.bfloat16 = op::Layer::Bfloat16::narrow;
  } else {
    op.inputs[1] = rounded_to_bfloat16(graph, op, op.inputs[1], settings);
  }
}

void apply_bfloat16_policy(Graph& graph, const Settings& settings) {
  if (settings.bfloat16_ops.empty()) return;
  const Readers readers(graph);
  std::vector<int> origins;
  for (const Op& op : graph.ops) origins.push_back(op.origin);
  graph.rewrite([&](Op op, int index, Graph& into) {
    if (op.origin < 0 || !settings.bfloat16_ops.contains(graph.written_ops[op.origin])) {
      return into.add(std::move(op));
    }
    const auto rounded = [&](Value x) {
      return into.add_part(op, op::Map{Function::round_to_bfloat16}, {x}, Shape(into.shape(x)));
    };
    if (is_matrix_product(graph.written_ops[op.origin])) {
      for (int input = mark_as_bfloat16(op, into); input-- > 0;)
        op.inputs[input] = rounded(op.inputs[input]);
      return into.add(std::move(op));
    }
    const auto is_elsewhere = [&](int reader) {
      return reader == Readers::graph_output || origins[reader] != op.origin;
    };
    const bool is_result = op.outputs.size() == 1 && op.outputs[0].dtype == DType::float32 &&
                           std::ranges::any_of(readers.of({index}), is_elsewhere);
    return is_result ? rounded(into.add(op)) : into.add(std::move(op));
  });
}

}  // namespace parton::hpu
