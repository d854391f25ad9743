// Convolution and pooling, and their gradients.
#include <algorithm>

#include "compiler/fusion.h"
#include "compiler/rules.h"
#include "kernels/direct.h"
#include "kernels/sums.h"
#include "kernels/window.h"
#include "kernels/winograd.h"

namespace parton::hpu {
namespace {

constexpr int channel_axis = 1;

Objection unless_plain_window(const Node& node) {
  if (node.attrs().get("layout", "").ends_with('C')) return "hpu takes the channels first";
  if (node.attrs().get("pool_type", "") == "lp") return "hpu has no kernel for lp pooling";
  if (node.input_specs()[0].shape.rank() > 4) return "hpu has no kernel for three spatial axes";
  return std::nullopt;
}

// Of the node's window, from its first input to a response of shape `y`.
Geometry geometry_of(const Node& node, const Shape& y) {
  const Shape& x = node.input_specs()[0].shape;
  const bool flat = x.rank() == 3;
  Geometry g{.batch = x[0],
             .channels = x[1],
             .filters = y[1],
             .groups = node.attrs().get("num_group", x[1]),
             .height = flat ? 1 : x[2],
             .width = x[-1],
             .output_height = flat ? 1 : y[2],
             .output_width = y[-1]};
  const auto slide = [&](int axis) {
    if (node.attrs().get("global_pool", false)) return Slide{.kernel = x[axis]};
    const auto entry = [&](const char* key) { return node.attrs().get(key, Shape{1, 1})[axis]; };
    return Slide{entry("kernel"), entry("stride"), entry("dilate"), entry("pad")};
  };
  if (!flat) g.vertical = slide(-2);
  g.horizontal = slide(-1);
  return g;
}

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
  add_elementwise(program, lowering.expression(input), inside);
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

void lower_convolution(Lowering& lowering, const Node& node) {
  Program& program = lowering.program();
  Geometry g = geometry_of(node, node.output_specs()[0].shape);
  const bool depthwise = g.groups > 1 && g.groups == g.channels && g.groups == g.filters;
  const Value input = depthwise ? node.inputs()[0] : lowering.operand(node, 0);
  Filters filters = filters_of(lowering, node, g.filters);
  filters.bfloat16 &= !depthwise;  // It is no matrix product.
  View pixels;
  if (node.op() == "Deconvolution") {
    pixels = untranspose(lowering, input, g);
    filters.transposed_groups = g.groups;
  }
  // Winograd's transforms would magnify the error of bfloat16.
  const Index winograd =
      lowering.settings().winograd && !filters.bfloat16 ? best_winograd_size(g, program.isa()) : 0;
  // Those two kernels deal with padding themselves.
  if (!pixels) {
    pixels = depthwise || winograd != 0 ? lowering.rows(input, channel_axis)
                                        : padded_pixels(lowering, input, g);
  }
  const Result result = fuse_followers(lowering, node, channel_axis, &filters.map);
  if (depthwise) return add_depthwise(program, g, pixels, filters, result);
  if (winograd != 0) return add_winograd(program, winograd, g, pixels, filters, result);
  add_direct(program, "direct convolution", g, pixels, filters, false, result);
}

void lower_filter_gradient(Lowering& lowering, const Node& node) {
  Geometry g = geometry_of(node, node.input_specs()[1].shape);
  const View pixels = padded_pixels(lowering, lowering.operand(node, 0), g);
  const View response = lowering.rows(lowering.operand(node, 1), channel_axis);
  const Shape& shape = node.output_specs()[0].shape;
  const Layout layout = shape.rank() == 3 ? Layout{2, 1, 0} : Layout{2, 3, 1, 0};
  lowering.define(
      {node.index()},
      add_filter_gradient(lowering.program(), g, pixels, response, [&](const View& vector) {
        View filters = dense_view(vector.buffer, shape, layout);
        filters.offset = vector.offset;
        return filters;
      }));
}

WindowRow::Mode pooling_mode(const Node& node) {
  using Mode = WindowRow::Mode;
  const auto type = node.attrs().get<std::string>("pool_type");
  if (type != "avg") return type == "max" ? Mode::max : Mode::sum;
  return node.attrs().get<bool>("count_include_pad") ? Mode::average_with_padding : Mode::average;
}

void lower_pooling(Lowering& lowering, const Node& node) {
  const View pixels = lowering.rows(node.inputs()[0], channel_axis);
  add_pooling(lowering.program(), pooling_mode(node),
              geometry_of(node, node.output_specs()[0].shape), pixels,
              fuse_followers(lowering, node, channel_axis, nullptr));
}

void lower_pooling_gradient(Lowering& lowering, const Node& node) {
  const Shape& shape = node.output_specs()[0].shape;
  const View pixels = lowering.rows(node.inputs()[0], channel_axis);
  const View output_gradient = lowering.rows(node.inputs()[1], channel_axis);
  const View gradient =
      lowering.program().add_temporary(shape, with_innermost(shape.rank(), channel_axis));
  add_pooling_gradient(lowering.program(), pooling_mode(node),
                       geometry_of(node, node.input_specs()[1].shape), pixels, output_gradient,
                       gradient);
  lowering.define({node.index()}, gradient);
}

}  // namespace

void add_window_rules(Rules& rules) {
  rules["Convolution"] = rules["Deconvolution"] = {lower_convolution, object_to_convolution};
  rules["Pooling"] = {lower_pooling, unless_plain_window};
  rules["_pooling_gradient"] = {lower_pooling_gradient, unless_plain_window};
  rules["_filter_gradient"] = {lower_filter_gradient, [](const Node& node) -> Objection {
                                 if (node.attrs().get<int>("num_group") > 1) {
                                   return "hpu has no kernel for the gradient of grouped filters";
                                 }
                                 return unless_plain_window(node);
                               }};
}

}  // namespace parton::hpu
