// Matrix products and normalizations.
#include "compiler/fusion.h"
#include "compiler/rules.h"
#include "kernels/batch_product.h"
#include "kernels/direct.h"
#include "kernels/rows.h"

namespace parton::hpu {
namespace {

// The value in row-major order as a matrix with dense rows of `columns`.
View matrix_of(Lowering& lowering, Value value, Index columns) {
  const Shape& shape = lowering.shape_of(value);
  const auto as_matrix = [&](const View& view) {
    const std::optional<View> matrix = reshaped(view, {shape.num_elements() / columns, columns});
    return matrix ? as_rows(*matrix, 1) : std::nullopt;
  };
  const auto suits = [&](const View& view) { return as_matrix(view).has_value(); };
  return as_matrix(lowering.view(value, row_major(shape.rank()), suits)).value_or(View());
}

void lower_dense(Lowering& lowering, const Node& node, bool filters_last) {
  const Shape& weight = node.input_specs()[1].shape;
  const View rows = matrix_of(lowering, lowering.operand(node, 0), weight[filters_last ? 0 : 1]);
  const Geometry g{
      .batch = rows.shape[0], .channels = rows.shape[1], .filters = weight[filters_last ? 1 : 0]};
  Filters filters = filters_of(lowering, node, g.filters);
  filters.transposed_groups = filters_last ? 1 : 0;
  const Result result =
      fuse_followers(lowering, node, node.output_specs()[0].shape.rank() - 1, &filters.map);
  add_direct(lowering.program(), "dense", g, rows, filters, result);
}

void lower_product(Lowering& lowering, const Node& node) {
  const bool transpose_a = node.attrs().get<bool>("transpose_a");
  const bool transpose_b = node.attrs().get<bool>("transpose_b");
  if (node.op() == "dot" && !transpose_a && node.is_constant_input(1)) {
    return lower_dense(lowering, node, !transpose_b);
  }
  const int rank = node.output_specs()[0].shape.rank();
  const Layout swapped = with_innermost(rank, rank - 2);
  const int depth_axis = transpose_a ? rank - 2 : rank - 1;
  const View a = lowering.view(
      lowering.operand(node, 0), with_innermost(rank, depth_axis), [&](const View& view) {
        return view.strides[depth_axis] == 1 || view.shape[depth_axis] == 1;
      });
  const View b = lowering.view(lowering.operand(node, 1));
  add_batch_product(lowering.program(), transpose_a ? permuted(a, swapped) : a,
                    transpose_b ? permuted(b, swapped) : b,
                    lowering.allocate({node.index()}, row_major(rank)));
}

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

void add_layer_rules(Rules& rules) {
  rules["FullyConnected"] = {
      [](Lowering& lowering, const Node& node) { lower_dense(lowering, node, false); }};
  rules["batch_dot"] = {lower_product};
  rules["dot"] = {
      lower_product, [](const Node& node) -> Objection {
        if (node.input_specs()[0].shape.rank() == 2 && node.input_specs()[1].shape.rank() == 2) {
          return std::nullopt;
        }
        return "hpu multiplies only matrices";
      }};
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
