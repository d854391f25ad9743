// The geometry of windows, and pooling.
#include "compiler/windows.h"

#include "compiler/fusion.h"
#include "kernels/window.h"

namespace parton::hpu {
namespace {

WindowRow::Mode pooling_mode(const Node& node) {
  using Mode = WindowRow::Mode;
  const auto type = node.attrs().get<std::string>("pool_type");
  if (type != "avg") return type == "max" ? Mode::max : Mode::sum;
  return node.attrs().get<bool>("count_include_pad") ? Mode::average_with_padding : Mode::average;
}

void lower_pooling(Lowering& lowering, const Node& node) {
  const View pixels = lowering.rows(node.inputs()[0], channel_axis);
  add_window(lowering.program(), pooling_mode(node),
             geometry_of(node, node.output_specs()[0].shape), pixels, View(),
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

Objection unless_plain_window(const Node& node) {
  if (node.attrs().get("layout", "").ends_with('C')) return "hpu takes the channels first";
  if (node.attrs().get("pool_type", "") == "lp") return "hpu has no kernel for lp pooling";
  if (node.input_specs()[0].shape.rank() > 4) return "hpu has no kernel for three spatial axes";
  return std::nullopt;
}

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

void add_pooling_rules(Rules& rules) {
  rules["Pooling"] = {lower_pooling, unless_plain_window};
  rules["_pooling_gradient"] = {lower_pooling_gradient, unless_plain_window};
}

}  // namespace parton::hpu
