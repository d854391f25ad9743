#include <algorithm>

#include "kernels/winograd.h"
#include "passes/passes.h"
#include "passes/tuning.h"

namespace parton::hpu {
namespace {

using Method = op::Layer::Method;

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

// Where the input is much smaller than the output, and there are images to share out.
bool is_better_in_patches(const Geometry& g) {
  return g.is_planar() && g.groups == 1 && g.horizontal.dilate == 1 && g.batch >= 4 &&
         g.channels >= 16 && 3 * g.height * g.width <= 2 * g.output_height * g.output_width;
}

void choose_method(Graph& graph, Op& op, const Settings& settings, const Program& program) {
  auto& layer = std::get<op::Layer>(op.operation);
  const auto geometry = [&] {
    return geometry_of(layer.windows, graph.shape(op.inputs[0]), op.shape());
  };
  if (layer.is_transposed && !layer.bfloat16 && is_better_in_patches(geometry())) {
    layer.method = Method::patches;
    return;
  }
  if (layer.is_transposed) untranspose(graph, op, layer.windows);
  const Geometry g = geometry();
  // Winograd's transforms would magnify the error of bfloat16.
  if (settings.winograd && !layer.bfloat16 && suits_winograd(g) &&
      std::ranges::max(layer.windows.after) <= 2) {
    const bool packs_each_time = !settings.pack_ahead || !graph.producer(op.inputs[1]).is_constant;
    layer.winograd_size = settings.tune ? measured_winograd_size(g, program, packs_each_time)
                                        : best_winograd_size(g, program.isa(), packs_each_time);
  }
  layer.method = layer.winograd_size != 0            ? Method::winograd
                 : g.is_depthwise() && g.is_planar() ? Method::depthwise
                                                     : Method::direct;
  if (layer.method == Method::direct) pad_in_memory(graph, op, layer.windows);
}

}  // namespace

void choose_algorithms(Graph& graph, const Settings& settings, const Program& program) {
  graph.rewrite([&](Op op, int /*index*/, Graph& into) {
    if (op.as<op::Layer>() != nullptr && op.as<op::Layer>()->method == Method::convolution) {
      choose_method(into, op, settings, program);
    } else if (auto* const gradient = op.as<op::FilterGradient>()) {
      pad_in_memory(into, op, gradient->windows);
    }
    return into.add(std::move(op));
  });
}

}  // namespace parton::hpu
