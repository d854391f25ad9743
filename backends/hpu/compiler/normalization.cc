// Softmax and LayerNorm, which normalize each row.
#include "compiler/rules.h"
#include "kernels/rows.h"

namespace parton::hpu {
namespace {

void lower_softmax(Lowering& lowering, const Node& node) {
  const Shape& shape = node.output_specs()[0].shape;
  const int axis = shape.index_of(
      node.attrs().get("mode", "") == "channel" ? channel_axis : node.attrs().get("axis", -1));
  Program& program = lowering.program();
  const bool logarithm = node.op() == "log_softmax";
  // Attention scales its scores first, which the kernel can do as it reads them.
  const Expression input = lowering.expression(node.inputs()[0]);
  if (input.function == Function::multiply) {
    const View& scores = input.arguments[0].view;
    const View& factor = input.arguments[1].view;
    if (scores && factor && factor.shape.num_elements() == 1 && scores.shape == shape &&
        as_rows(scores, axis)) {
      if (input.node >= 0) program.current_nodes.insert(program.current_nodes.begin(), input.node);
      return add_softmax(program, logarithm, as_rows(scores, axis).value_or(View()), factor,
                         lowering.allocate_rows({node.index()}, axis));
    }
  }
  const View rows = lowering.rows(node.inputs()[0], axis);
  add_softmax(program, logarithm, rows, program.add_constant(1),
              lowering.allocate_rows({node.index()}, axis));
}

void lower_layer_norm(Lowering& lowering, const Node& node) {
  const int axis = node.output_specs()[0].shape.index_of(node.attrs().get<int>("axis"));
  const View rows = lowering.rows(node.inputs()[0], axis);
  const View gamma = lowering.rows(node.inputs()[1], 0);
  const View beta = lowering.rows(node.inputs()[2], 0);
  add_layer_norm(lowering.program(), rows, gamma, beta,
                 lowering.program().add_constant(node.attrs().get<float>("eps")),
                 lowering.allocate_rows({node.index()}, axis));
}

}  // namespace

void add_normalization_rules(Rules& rules) {
  rules["softmax"] = rules["log_softmax"] = {
      lower_softmax, [](const Node& node) -> Objection {
        if (node.inputs().size() > 1) return "hpu has no kernel for lengths";
        if (node.attrs().get<std::optional<double>>("temperature").value_or(1) == 1) {
          return std::nullopt;
        }
        return "hpu has no kernel for a temperature";
      }};
  rules["SoftmaxActivation"] = {lower_softmax};
  rules["LayerNorm"] = {lower_layer_norm};
}

}  // namespace parton::hpu
