#include "graph/channels_last.h"

#include <algorithm>

#include <parton/lowering.h>

#include "graph/operations.h"

namespace parton::hpu {

std::vector<bool> channels_last_images(const Symbol& graph) {
  std::vector<bool> images;
  for (const Node& node : graph.nodes()) {
    const std::string& op = node.op();
    const int rank = node.output_specs()[0].shape.rank();
    const auto is_such_image = [&](Value input) {
      return images[input.node] && graph.spec_of(input).shape.rank() == rank;
    };
    if (op == "core.transpose") {
      images.push_back(rank > 2 && node.attrs().get<Shape>("axes")[channel_axis] == rank - 1);
    } else if (op.starts_with("core.pool") || op.ends_with("convolution") ||
               op == "core.convolution_input_gradient") {
      images.push_back(true);
    } else {
      const bool keeps_layout = is_core_operator(op) && op != "core.reshape" &&
                                !op.ends_with("matmul") && !op.starts_with("core.attention") &&
                                op != "core.convolution_filter_gradient" &&
                                !node.attrs().contains("axes");
      images.push_back(keeps_layout && std::ranges::any_of(node.inputs(), is_such_image));
    }
  }
  return images;
}

}  // namespace parton::hpu
