// Sums, means and moments over axes.
#include <algorithm>

#include "compiler/rules.h"
#include "kernels/moments.h"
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

// The input as a matrix with a row for each result, if it is stored so, and otherwise a column.
std::pair<View, Lines> lines_of(Lowering& lowering, Value input, const Axes& axes) {
  if (const std::optional<View> rows = as_matrix(
          permuted(lowering.view(input), Axes::joined(axes.kept, axes.reduced)), axes.terms)) {
    return {*rows, Lines::rows};
  }
  const Layout layout = Axes::joined(axes.reduced, axes.kept);
  const auto as_columns = [&](const View& view) {
    return as_matrix(permuted(view, layout), axes.results);
  };
  const View source =
      lowering.view(input, layout, [&](const View& view) { return as_columns(view).has_value(); });
  return {as_columns(source).value_or(View()), Lines::columns};
}

void define_output(Lowering& lowering, const Node& node, int output, const View& vector) {
  lowering.define({node.index(), output},
                  reshaped(vector, node.output_specs()[output].shape).value_or(View()));
}

View add_sums(Lowering& lowering, Value input, const Axes& axes, double divisor) {
  Program& program = lowering.program();
  if (const std::optional<ColumnViews> factors =
          factors_of(lowering, input, Axes::joined(axes.reduced, axes.kept), axes.results)) {
    return add_column_sums(program, *factors, divisor);
  }
  const auto [matrix, lines] = lines_of(lowering, input, axes);
  if (lines == Lines::columns) return add_column_sums(program, {matrix}, divisor);
  const View totals = program.add_temporary({axes.results, 1}, row_major(2));
  add_row_sums(program, matrix, divisor, totals);
  return totals;
}

void lower_sum(Lowering& lowering, const Node& node) {
  const Axes axes(node);
  const double divisor = node.op() == "mean" ? static_cast<double>(axes.terms) : 1;
  define_output(lowering, node, 0, add_sums(lowering, node.inputs()[0], axes, divisor));
}

void lower_moments(Lowering& lowering, const Node& node) {
  const auto [matrix, lines] = lines_of(lowering, node.inputs()[0], Axes(node));
  const MomentViews moments =
      add_moments(lowering.program(), matrix, lines, node.attrs().get<double>("eps"));
  define_output(lowering, node, 0, moments.mean);
  define_output(lowering, node, 1, moments.residue);
  define_output(lowering, node, 2, moments.inverse_deviation);
}

}  // namespace

void add_sum_rules(Rules& rules) {
  rules["sum"] = rules["mean"] = {lower_sum};
  rules["_moments"] = {lower_moments};
}

}  // namespace parton::hpu
