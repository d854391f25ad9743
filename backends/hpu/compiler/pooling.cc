// Pooling and its gradient.
#include "compiler/fusion.h"
#include "compiler/windows.h"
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

void add_pooling_rules(Rules& rules) {
  rules["Pooling"] = {lower_pooling, unless_plain_window};
  rules["_pooling_gradient"] = {lower_pooling_gradient, unless_plain_window};
}

}  // namespace parton::hpu
