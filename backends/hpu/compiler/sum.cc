// Sums and means over axes.
#include <algorithm>

#include "compiler/rules.h"
#include "kernels/rows.h"
#include "kernels/sums.h"

namespace parton::hpu {
namespace {

struct Axes {
  explicit Axes(const Node& node) {
    const Shape& shape = node.input_specs()[0].shape;
    const Shape listed = node.attrs().get<std::optional<Shape>>("axis").value_or(Shape());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool is_listed = std::any_of(listed.begin(), listed.end(), [&](Index entry) {
        return shape.index_of(static_cast<int>(entry)) == axis;
      });
      const bool is_reduced = listed.rank() == 0 || is_listed != node.attrs().get<bool>("exclude");
      (is_reduced ? reduced : kept).push_back(axis);
      (is_reduced ? terms : results) *= shape[axis];
    }
  }

  static Layout joined(Shape first, const Shape& second) {
    for (const Index axis : second) first.push_back(axis);
    return first;
  }

  Shape reduced;
  Shape kept;
  Index terms = 1;
  Index results = 1;
};

// If the value is a product or a square that has not been stored, and need not be.
std::optional<ColumnViews> factors_of(const Lowering& lowering, Value value, const Layout& layout,
                                      Index columns) {
  const Expression product = lowering.expression(value);
  if (columns == 1 ||
      (product.function != Function::multiply && product.function != Function::square)) {
    return std::nullopt;
  }
  const auto matrix_of = [&](const View& view) {
    return view && view.shape == lowering.shape_of(value)
               ? as_matrix(permuted(view, layout), columns)
               : std::nullopt;
  };
  const std::optional<View> x = matrix_of(product.arguments.front().view);
  const std::optional<View> y = matrix_of(product.arguments.back().view);
  return x && y ? std::optional(ColumnViews{*x, *y}) : std::nullopt;
}

void lower_sum(Lowering& lowering, const Node& node) {
  Program& program = lowering.program();
  const Axes axes(node);
  const Value input = node.inputs()[0];
  const Placing place = [&](const View& vector) {
    return reshaped(vector, node.output_specs()[0].shape).value_or(View());
  };
  const Layout layout = Axes::joined(axes.reduced, axes.kept);
  const auto sum = [&]() -> Expression {
    if (const std::optional<ColumnViews> factors =
            factors_of(lowering, input, layout, axes.results)) {
      return add_column_sums(program, *factors, place);
    }
    if (const std::optional<View> rows = as_matrix(
            permuted(lowering.view(input), Axes::joined(axes.kept, axes.reduced)), axes.terms)) {
      const View totals = program.add_temporary({axes.results, 1}, row_major(2));
      add_row_sums(program, *rows, totals);
      return place(totals);
    }
    const View source = lowering.view(input, layout, [&](const View& view) {
      return as_matrix(permuted(view, layout), axes.results).has_value();
    });
    return add_column_sums(
        program, {as_matrix(permuted(source, layout), axes.results).value_or(View())}, place);
  }();
  if (node.op() == "sum") return lowering.define({node.index()}, sum);
  lowering.define(
      {node.index()},
      {Function::divide, {sum, program.add_constant(static_cast<float>(axes.terms))}, "mean"});
}

}  // namespace

void add_sum_rules(Rules& rules) { rules["sum"] = rules["mean"] = {lower_sum}; }

}  // namespace parton::hpu
