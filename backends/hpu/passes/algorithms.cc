#include <algorithm>

#include "kernels/line_winograd.h"
#include "kernels/narrow_direct.h"
#include "kernels/winograd.h"
#include "passes/bfloat16.h"
#include "passes/passes.h"
#include "passes/tuning.h"

namespace parton::hpu {
namespace {

using Method = op::Layer::Method;
using Bfloat16 = op::Layer::Bfloat16;

// Makes the padding a part of the image that `op` reads, and spreads that image's pixels `step`
// apart. Padding that is negative crops it.
void pad_in_memory(Graph& graph, Op& op, op::Windows& windows, const Shape& step) {
  const Shape image = graph.shape(op.inputs[0]);
  const Shape none = Shape::filled(image.rank(), 0);
  op::Pad pad{none, none};
  op::Slice crop{none, Shape::filled(image.rank(), 1)};
  Shape padded = image;
  Shape cropped = image;
  for (int axis = -windows.extents.rank(); axis < 0; ++axis) {
    const Index before = std::exchange(windows.before[axis], 0);
    pad.before[axis] = std::max<Index>(before, 0);
    pad.between[axis] = step[axis] - 1;
    crop.begin[axis] = pad.before[axis] - before;
    padded[axis] = pad.before[axis] + (image[axis] - 1) * step[axis] + 1 +
                   std::max<Index>(std::exchange(windows.after[axis], 0), 0);
    cropped[axis] = padded[axis] - crop.begin[axis];
  }
  Value& x = op.inputs[0];
  if (padded != image) {
    x = graph.add_part(op, pad, {x, graph.add_literal(Tensor::from(std::vector{0.0F}, {}))},
                       padded);
  }
  if (cropped != padded) x = graph.add_part(op, crop, {x}, cropped);
}

void pad_in_memory(Graph& graph, Op& op, op::Windows& windows) {
  pad_in_memory(graph, op, windows, Shape::filled(windows.extents.rank(), 1));
}

// A transposed convolution is a plain one with mirrored filters, over its input spread out by the
// stride.
void untranspose(Graph& graph, Op& op, op::Windows& windows) {
  const Shape ones = Shape::filled(windows.extents.rank(), 1);
  const Shape step = std::exchange(windows.strides, ones);
  for (int axis = -ones.rank(); axis < 0; ++axis) {
    const Index spread = (graph.shape(op.inputs[0])[axis] - 1) * step[axis] + 1;
    windows.after[axis] = op.shape()[axis] + windows.before[axis] - spread;
    windows.before[axis] =
        (windows.extents[axis] - 1) * windows.dilations[axis] - windows.before[axis];
  }
  if (step != ones || std::ranges::min(windows.before) < 0) pad_in_memory(graph, op, windows, step);
}

// For a transposed convolution whose input is much smaller than its output.
bool prefers_col2im(const Geometry& g) {
  return g.is_planar() && g.groups == 1 && g.horizontal.dilate == 1 && g.channels >= 16 &&
         3 * g.height * g.width <= 2 * g.output_height * g.output_width;
}

bool is_packed_each_time(const Graph& graph, const Op& layer, const Settings& settings) {
  return !settings.pack_ahead || !graph.producer(layer.inputs[1]).is_constant;
}

void choose_dense_factors(Graph& graph, Op& op, const Settings& settings, const Program& program) {
  const Shape& input = graph.shape(op.inputs[0]);
  const Geometry g{.batch = input.num_elements() / input[-1], .channels = input[-1]};
  if (suits_pairs(g, program, is_packed_each_time(graph, op, settings))) {
    op.as<op::Layer>()->bfloat16 = Bfloat16::pairs;
  } else {
    round_factors(graph, op, settings);
  }
}

void choose_method(Graph& graph, Op& op, const Settings& settings, const Program& program) {
  auto& layer = std::get<op::Layer>(op.operation);
  const auto geometry = [&] {
    return geometry_of(layer.windows, graph.shape(op.inputs[0]), op.shape());
  };
  const bool rounds = layer.bfloat16 != Bfloat16::none;
  const bool packs_each_time = is_packed_each_time(graph, op, settings);
  if (layer.is_transposed && prefers_col2im(geometry())) {
    layer.method = Method::col2im;
    if (rounds) round_factors(graph, op, settings);
    return;
  }
  if (layer.is_transposed) untranspose(graph, op, layer.windows);
  const Geometry g = geometry();
  constexpr double pair_gain = 2;
  const bool has_pairs = rounds && suits_pairs(g, program, packs_each_time);
  if (settings.winograd && suits_winograd(g) && std::ranges::max(layer.windows.after) <= 2) {
    layer.winograd_size =
        settings.tune && !has_pairs
            ? measured_winograd_size(g, program, packs_each_time)
            : best_winograd_size(g, program.isa(), packs_each_time, has_pairs ? pair_gain : 1);
  }
  layer.method = layer.winograd_size != 0            ? Method::winograd
                 : g.is_depthwise() && g.is_planar() ? Method::depthwise
                                                     : Method::direct;
  if (layer.method == Method::direct && has_pairs) {
    layer.bfloat16 = Bfloat16::pairs;
    return;
  }
  if (rounds) round_factors(graph, op, settings);
  if (layer.method != Method::direct) return;
  if (settings.winograd && prefers_line_winograd(g, program, packs_each_time)) {
    layer.method = Method::line_winograd;
    Index& after = layer.windows.after[-1];
    const Index width = g.horizontal.pad + g.width + std::max<Index>(after, 0);
    after = round_up(width, g.horizontal.stride) - g.horizontal.pad - g.width;
  }
  pad_in_memory(graph, op, layer.windows);
}

}  // namespace

void choose_algorithms(Graph& graph, const Settings& settings, const Program& program) {
  graph.rewrite([&](Op op, int /*index*/, Graph& into) {
    if (op.applies(Function::round_to_bfloat16))
      return rounded_to_bfloat16(into, op, op.inputs[0], settings);
    auto* const layer = op.as<op::Layer>();
    if (layer != nullptr && layer->method == Method::convolution) {
      choose_method(into, op, settings, program);
    } else if (layer != nullptr && layer->bfloat16 != Bfloat16::none) {
      choose_dense_factors(into, op, settings, program);
    } else if (auto* const gradient = op.as<op::FilterGradient>()) {
      pad_in_memory(into, op, gradient->windows);
    }
    return into.add(std::move(op));
  });
}

}  // namespace parton::hpu
