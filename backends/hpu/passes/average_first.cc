#include "passes/passes.h"

namespace parton::hpu {
namespace {

bool is_pointwise_convolution(const Op& op, const Graph& graph) {
  const auto* const layer = op.as<op::Layer>();
  if (layer == nullptr || layer->method != op::Layer::Method::convolution || layer->is_transposed ||
      layer->bfloat16 != op::Layer::Bfloat16::none) {
    return false;
  }
  const Shape ones = Shape::filled(layer->windows.extents.rank(), 1);
  return layer->windows.extents == ones && layer->windows.strides == ones &&
         graph.shape(op.inputs[0]).slice(2) == op.shape().slice(2);
}

// Padding rules it out: a window that misses the image has an average of 0, and not the bias.
bool is_shrinking_average(const Op& op, const Graph& graph) {
  const auto* const layer = op.as<op::Layer>();
  if (layer == nullptr || layer->method != op::Layer::Method::pooling ||
      layer->pooling != WindowRow::Mode::average) {
    return false;
  }
  const Shape none = Shape::filled(layer->windows.extents.rank(), 0);
  return layer->windows.before == none && layer->windows.after == none &&
         2 * op.shape().num_elements() <= graph.shape(op.inputs[0]).num_elements();
}

}  // namespace

void average_first(Graph& graph) {
  const Readers readers(graph);
  for (int first = 0; first < std::ssize(graph.ops); ++first) {
    if (!is_pointwise_convolution(graph.ops[first], graph)) continue;
    std::vector<int> chain{first};  // The convolution, perhaps its bias, and the average.
    std::optional<int> next = readers.sole({first});
    if (next && graph.ops[*next].applies(Function::add) &&
        graph.ops[*next].inputs[0] == Value{first} &&
        graph.ops[*next].shape() == graph.ops[first].shape() &&
        graph.varies_only_along(graph.ops[*next].inputs[1], graph.ops[first].shape(),
                                channel_axis)) {
      chain.push_back(*next);
      next = readers.sole({*next});
    }
    if (!next || !is_shrinking_average(graph.ops[*next], graph)) continue;
    chain.push_back(*next);

    Op average = graph.ops[*next];
    const Shape pooled = average.shape();
    for (std::size_t i = chain.size() - 1; i > 0; --i) {
      Op& moved = graph.ops[chain[i]] = graph.ops[chain[i - 1]];
      moved.inputs[0] = {chain[i - 1]};
      moved.outputs[0].shape = pooled;
    }
    average.inputs = {graph.ops[first].inputs[0]};
    std::get<op::Layer>(average.operation).windows.groups = average.outputs[0].shape[channel_axis] =
        graph.shape(average.inputs[0])[channel_axis];
    graph.ops[first] = std::move(average);
  }
}

}  // namespace parton::hpu
