// Dense layers and matrix products.
#include "compiler/fusion.h"
#include "compiler/rules.h"
#include "kernels/batch_product.h"
#include "kernels/direct.h"

namespace parton::hpu {
namespace {

// The value in row-major order as a matrix with dense rows of `columns`.
View matrix_of(Lowering& lowering, Value value, Index columns) {
  const auto suits = [&](const View& view) { return as_matrix(view, columns).has_value(); };
  const View stored = lowering.view(value, row_major(lowering.shape_of(value).rank()), suits);
  return as_matrix(stored, columns).value_or(View());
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

}  // namespace

void add_product_rules(Rules& rules) {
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
}

}  // namespace parton::hpu
