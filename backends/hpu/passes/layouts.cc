// Chooses layouts from the outputs back. A value is stored in the layout that its readers want, and
// an input of a concatenation or a padding is stored inside that result. Either spares a copy.
#include <algorithm>

#include "passes/passes.h"

namespace parton::hpu {
namespace {

// With fewer channels, a padded image's lines are too short to pay for interpreting a chain.
constexpr Index least_line_channels = 8;

// The layout in which an operation wants one of its inputs, if it has a preference.
std::optional<Layout> wanted_by(const Graph& graph, int reader, Value value) {
  const int rank = graph.shape(value).rank();
  if (reader == Readers::graph_output) return row_major(rank);
  const Op& op = graph.ops[reader];
  if (op.as<op::FilterGradient>() != nullptr || op.as<op::PoolingGradient>() != nullptr) {
    return with_innermost(rank, channel_axis);
  }
  if (op.inputs[0] != value) return std::nullopt;
  if (const auto* const layer = op.as<op::Layer>())
    return with_innermost(rank, layer->axis(graph.shape(value)));
  if (const auto* const softmax = op.as<op::Softmax>()) return with_innermost(rank, softmax->axis);
  if (const auto* const norm = op.as<op::LayerNorm>()) return with_innermost(rank, norm->axis);
  if (op.as<op::BatchProduct>() != nullptr || op.as<op::RoundRows>() != nullptr ||
      op.as<op::Reshape>() != nullptr)
    return row_major(rank);
  // A few channels are best computed as planes, which the padding then interleaves.
  const bool has_few_channels = rank == 4 && graph.shape(value)[channel_axis] < least_line_channels;
  return op.as<op::Pad>() != nullptr && !has_few_channels ? graph.places.at({reader}).layout
                                                          : std::nullopt;
}

// A concatenation that is part of a later one passes its place on.
void place_parts(Graph& graph, int index, int axis) {
  Place next = graph.places[{index}];
  if (next.container < 0) next = {{}, index, Shape::filled(graph.ops[index].shape().rank(), 0)};
  for (const Value part : graph.ops[index].inputs) {
    if (Place& place = graph.places[part]; place.container < 0)
      place = {{}, next.container, next.corner};
    next.corner[axis] += graph.shape(part)[axis];
  }
}

void place_inside(Graph& graph, const Readers& readers, int index, const op::Pad& pad) {
  const Value image = graph.ops[index].inputs[0];
  const Shape& shape = graph.shape(image);
  if (graph.producer(image).as<op::Chain>() != nullptr && readers.sole(image) && shape.rank() > 2 &&
      shape[channel_axis] >= least_line_channels && std::ranges::max(pad.between) == 0) {
    graph.places[image] = {{}, index, pad.before};
  }
}

}  // namespace

void choose_layouts(Graph& graph) {
  const Readers readers(graph);
  for (auto index = static_cast<int>(graph.ops.size()); index-- > 0;) {
    const Op& op = graph.ops[index];
    for (int output = 0; output < std::ssize(op.outputs); ++output) {
      const Value value{index, output};
      const std::vector<int>& all = readers.of(value);
      const std::optional<Layout> first =
          all.empty() ? std::nullopt : wanted_by(graph, all[0], value);
      const auto agrees = [&](int reader) { return wanted_by(graph, reader, value) == first; };
      graph.places[value].layout = std::ranges::all_of(all, agrees) ? first : std::nullopt;
    }
    if (const auto* const join = op.as<op::Concatenate>()) place_parts(graph, index, join->axis);
    if (const auto* const pad = op.as<op::Pad>()) place_inside(graph, readers, index, *pad);
  }
}

}  // namespace parton::hpu
