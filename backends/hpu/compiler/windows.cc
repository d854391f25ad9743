#include "compiler/windows.h"

namespace parton::hpu {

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

}  // namespace parton::hpu
