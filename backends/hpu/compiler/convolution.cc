// Convolution, its transpose and the gradient of its filters.
#include <algorithm>

#include "compiler/fusion.h"
#include "compiler/tuning.h"
#include "compiler/windows.h"
#include "kernels/direct.h"
#include "kernels/filter_gradient.h"
#include "kernels/scatter.h"
#include "kernels/window.h"
#include "kernels/winograd.h"

namespace parton::hpu {
namespace {

// An image's extent along one axis, and where the input's elements go in it. All else is zero.
struct Spacing {
  Index extent;
  Index first;
  Index step = 1;
};

// Writes the input among zeros, and makes `g` describe that image. An expression is computed
// straight into it.
View spaced_pixels(Lowering& lowering, Value input, Spacing vertical, Spacing horizontal,
                   Geometry& g) {
  Program& program = lowering.program();
  const Shape& given = lowering.shape_of(input);
  Shape shape = given;
  const auto spacing_of = [&](int axis) {
    return axis == shape.rank() - 1 ? horizontal : vertical;
  };
  for (int axis = 2; axis < shape.rank(); ++axis) shape[axis] = spacing_of(axis).extent;
  const View whole = program.add_temporary(shape, with_innermost(shape.rank(), channel_axis));
  const View zero = program.add_constant(0);
  const bool has_gaps = vertical.step > 1 || horizontal.step > 1;
  if (has_gaps) add_elementwise(program, zero, whole);
  View inside = whole;
  for (int axis = 2; axis < shape.rank(); ++axis) {
    const Spacing spacing = spacing_of(axis);
    if (!has_gaps && spacing.first > 0) {  // Both borders at once, along an added axis of two.
      View borders = narrowed(inside, axis, 0, spacing.first);
      borders.shape.push_back(2);
      borders.strides.push_back((spacing.extent - spacing.first) * whole.strides[axis]);
      add_elementwise(program, zero, borders);
    }
    inside = narrowed(inside, axis, spacing.first, given[axis]);
    inside.strides[axis] *= spacing.step;
  }
  // With few channels a line is little work, too little to interpret an expression for.
  add_elementwise(
      program, given[channel_axis] < 8 ? lowering.view(input) : lowering.expression(input), inside);
  g.height = vertical.extent;
  g.width = horizontal.extent;
  g.vertical.pad = g.horizontal.pad = 0;
  return as_rows(whole, channel_axis).value_or(View());
}

View padded_pixels(Lowering& lowering, Value input, Geometry& g) {
  if (g.vertical.pad + g.horizontal.pad == 0) return lowering.rows(input, channel_axis);
  return spaced_pixels(lowering, input, {g.height + 2 * g.vertical.pad, g.vertical.pad},
                       {g.width + 2 * g.horizontal.pad, g.horizontal.pad}, g);
}

// A transposed convolution is a plain one with mirrored filters, over its input spread out by the
// stride. Returns that input, unless the stride is 1 and padding is all there is to it.
View untranspose(Lowering& lowering, Value input, Geometry& g) {
  const auto turn = [](Slide& slide, Index outputs) {
    slide.pad = slide.reach() - 1 - slide.pad;
    return Spacing{outputs + slide.reach() - 1, slide.pad, std::exchange(slide.stride, 1)};
  };
  const Spacing vertical = turn(g.vertical, g.output_height);
  const Spacing horizontal = turn(g.horizontal, g.output_width);
  return vertical.step * horizontal.step == 1
             ? View()
             : spaced_pixels(lowering, input, vertical, horizontal, g);
}

Objection object_to_convolution(const Node& node) {
  if (Objection objection = unless_plain_window(node)) return objection;
  if (node.op() == "Deconvolution") {
    const Geometry g = geometry_of(node, node.output_specs()[0].shape);
    const auto target = node.attrs().get<Shape>("target_shape");
    if (std::any_of(target.begin(), target.end(), [](Index extent) { return extent != 0; })) {
      return "hpu does not take a target_shape";
    }
    if (g.vertical.pad >= g.vertical.reach() || g.horizontal.pad >= g.horizontal.reach()) {
      return "its padding is wider than its kernel";
    }
  }
  return std::nullopt;
}

// Where the input is much smaller than the output, and there are images to share out.
bool is_better_scattered(const Geometry& g) {
  return g.groups == 1 && g.horizontal.dilate == 1 && g.batch >= 4 && g.channels >= 16 &&
         3 * g.height * g.width <= 2 * g.output_height * g.output_width;
}

void lower_scatter(Lowering& lowering, const Node& node, const Geometry& g) {
  const View pixels = lowering.rows(node.inputs()[0], channel_axis);
  const View weights = lowering.dense(node.inputs()[1]);
  const View bias = node.inputs().size() > 2 ? lowering.dense(node.inputs()[2]) : View();
  const Shape& shape = node.output_specs()[0].shape;
  const View output =
      lowering.program().add_temporary(shape, with_innermost(shape.rank(), channel_axis));
  add_scatter(lowering.program(), g, pixels, weights, bias, output);
  lowering.define({node.index()}, output);
}

// A 1x1 convolution and an average over whole windows commute, and the average should go first.
const Node* commuting_pooling(const Lowering& lowering, const Node& node, const Geometry& g) {
  const std::optional<int> reader = lowering.uses().sole_consumer({node.index()});
  if (!reader || g.vertical != Slide() || g.horizontal != Slide()) return nullptr;
  const Node& pooling = lowering.graph().node(*reader);
  if (pooling.op() != "Pooling" || pooling.attrs().get("pool_type", "") != "avg" ||
      !lowering.settings().bfloat16_ops.empty()) {
    return nullptr;
  }
  const Geometry p = geometry_of(pooling, pooling.output_specs()[0].shape);
  const auto is_whole = [](const Slide& slide, Index outputs, Index extent) {
    return slide.pad == 0 && (outputs - 1) * slide.stride + slide.kernel <= extent;
  };
  const bool commutes = is_whole(p.vertical, p.output_height, p.height) &&
                        is_whole(p.horizontal, p.output_width, p.width);
  return commutes && 2 * p.output_pixels() <= g.output_pixels() ? &pooling : nullptr;
}

void lower_pooling_first(Lowering& lowering, const Node& node, const Node& pooling, Geometry g) {
  Program& program = lowering.program();
  Geometry p = geometry_of(pooling, pooling.output_specs()[0].shape);
  p.channels = p.filters = p.groups = g.channels;
  const View pixels = lowering.rows(node.inputs()[0], channel_axis);
  const View averages = program.add_temporary({p.output_pixels(), g.channels}, row_major(2));
  lowering.mark_fused(pooling);
  program.current_nodes = {pooling.index()};
  add_window(program, WindowRow::Mode::average, p, pixels, View(), {.rows = averages});

  program.current_nodes = {node.index()};
  g.height = g.output_height = p.output_height;
  g.width = g.output_width = p.output_width;
  Filters filters = filters_of(lowering, node, g.filters);
  const Result result = fuse_followers(lowering, pooling, channel_axis, &filters.map);
  add_direct(program, "direct convolution", g, averages, filters, result);
}

// 0 for the direct method. Winograd's transforms would magnify the error of bfloat16.
Index winograd_size(const Lowering& lowering, const Geometry& g, const Filters& filters) {
  if (!lowering.settings().winograd || filters.bfloat16 || !suits_winograd(g)) return 0;
  const Program& program = lowering.program();
  const bool packs_each_time = !program.is_prepared_ahead(filters.weights);
  return lowering.settings().tune ? measured_winograd_size(g, program, packs_each_time)
                                  : best_winograd_size(g, program.isa(), packs_each_time);
}

void lower_convolution(Lowering& lowering, const Node& node) {
  Program& program = lowering.program();
  Geometry g = geometry_of(node, node.output_specs()[0].shape);
  if (node.op() == "Deconvolution") {
    if (is_better_scattered(g) && !lowering.settings().in_bfloat16(node))
      return lower_scatter(lowering, node, g);
  } else if (const Node* const pooling = commuting_pooling(lowering, node, g)) {
    return lower_pooling_first(lowering, node, *pooling, g);
  }
  const bool depthwise = g.groups > 1 && g.groups == g.channels && g.groups == g.filters;
  const Value input = depthwise ? node.inputs()[0] : lowering.operand(node, 0);
  Filters filters = filters_of(lowering, node, g.filters);
  filters.bfloat16 &= !depthwise;  // It is no matrix product.
  View pixels;
  if (node.op() == "Deconvolution") {
    pixels = untranspose(lowering, input, g);
    filters.transposed_groups = g.groups;
  }
  const Index winograd = winograd_size(lowering, g, filters);
  // Those two kernels deal with padding themselves.
  if (!pixels) {
    pixels = depthwise || winograd != 0 ? lowering.rows(input, channel_axis)
                                        : padded_pixels(lowering, input, g);
  }
  const Result result = fuse_followers(lowering, node, channel_axis, &filters.map);
  if (depthwise) return add_depthwise(program, g, pixels, filters, result);
  if (winograd != 0) return add_winograd(program, winograd, g, pixels, filters, result);
  add_direct(program, "direct convolution", g, pixels, filters, result);
}

void lower_filter_gradient(Lowering& lowering, const Node& node) {
  Geometry g = geometry_of(node, node.input_specs()[1].shape);
  const View pixels = padded_pixels(lowering, lowering.operand(node, 0), g);
  const View response = lowering.rows(lowering.operand(node, 1), channel_axis);
  lowering.define({node.index()}, add_filter_gradient(lowering.program(), g, pixels, response,
                                                      node.output_specs()[0].shape));
}

}  // namespace

void add_convolution_rules(Rules& rules) {
  rules["Convolution"] = rules["Deconvolution"] = {lower_convolution, object_to_convolution};
  rules["_filter_gradient"] = {lower_filter_gradient, [](const Node& node) -> Objection {
                                 if (node.attrs().get<int>("num_group") > 1) {
                                   return "hpu has no kernel for the gradient of grouped filters";
                                 }
                                 return unless_plain_window(node);
                               }};
}

}  // namespace parton::hpu
