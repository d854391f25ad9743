// Operations along axes: reductions, orderings and normalizations.
#include <algorithm>

#include "emit/emitter.h"
#include "kernels/elementwise.h"
#include "kernels/moments.h"
#include "kernels/planes.h"
#include "kernels/rows.h"
#include "kernels/sums.h"

namespace parton::hpu {
namespace {

// The two layouts in which a reduction's input is a matrix: with a row for each result, or a
// column.
struct Reduction {
  Reduction(const Shape& shape, const Shape& axes) : by_columns(axes) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      (is_reduced ? terms : results) *= shape[axis];
      if (is_reduced) continue;
      by_rows.push_back(axis);
      by_columns.push_back(axis);
    }
    for (const Index axis : axes) by_rows.push_back(axis);
  }

  std::optional<View> as_columns(const View& view) const {
    return as_matrix(permuted(view, by_columns), results);
  }

  // The input with a row for each result if it is stored so, and otherwise with a column.
  std::pair<View, Lines> lines_of(Emitter& to, Value input) const {
    if (const std::optional<View> rows = as_matrix(permuted(to.view(input), by_rows), terms)) {
      return {*rows, Lines::rows};
    }
    return {to.matrix(input, by_columns, results), Lines::columns};
  }

  Layout by_rows;
  Layout by_columns;
  Index terms = 1;
  Index results = 1;
};

void define_from_vector(Emitter& to, Value value, const View& vector) {
  to.define(value, reshaped(vector, to.graph.shape(value)).value_or(View()));
}

View add_sums(Program& program, const View& matrix, Lines lines, double divisor) {
  if (lines == Lines::columns) return add_column_sums(program, {matrix}, divisor);
  const View totals = program.add_temporary({{matrix.shape[0], 1}}, row_major(2));
  add_row_sums(program, matrix, divisor, totals);
  return totals;
}

View add_sums_of_products(Program& program, const Reduction& reduction, const View& x,
                          const View& y, double divisor) {
  const std::optional<View> x_columns = reduction.as_columns(x);
  const std::optional<View> y_columns = reduction.as_columns(y);
  if (x_columns && y_columns && reduction.results > 1)
    return add_column_sums(program, {*x_columns, *y_columns}, divisor);
  const bool in_rows = !x_columns || reduction.results == 1;
  const Layout& layout = in_rows ? reduction.by_rows : reduction.by_columns;
  const View products = program.add_temporary({x.shape}, layout);
  add_elementwise(program, "elementwise multiply",
                  {{{Function::multiply, {Formula::operand(0), Formula::operand(1)}}}, {0}}, {x, y},
                  {products});
  const View matrix =
      as_matrix(permuted(products, layout), in_rows ? reduction.terms : reduction.results)
          .value_or(View());
  return add_sums(program, matrix, in_rows ? Lines::rows : Lines::columns, divisor);
}

// The view as outer x reduced x inner without a copy, if the reduced axes are neighbours in memory
// and the inner ones are dense.
std::optional<View> as_planes(const View& view, const Shape& axes) {
  constexpr Index least_width = 8;
  const Layout layout = layout_of(view);
  Shape extents{1, 1, 1};
  int part = 0;
  for (const Index axis : layout) {
    const Index extent = view.shape[static_cast<int>(axis)];
    if (extent == 1) continue;
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (is_reduced && part == 2) return std::nullopt;
    part = is_reduced ? 1 : part == 0 ? 0 : 2;
    extents[part] *= extent;
  }
  const std::optional<View> planes = reshaped(permuted(view, layout), extents);
  return planes && extents[2] >= least_width && planes->strides[2] == 1 ? planes : std::nullopt;
}

}  // namespace

void emit(Emitter& to, Site at, const op::Reduce& reduce) {
  const Reduction reduction(to.graph.shape(at.input(0)), reduce.axes);
  const double divisor = reduce.is_mean ? static_cast<double>(reduction.terms) : 1;
  const DType dtype = at.op.outputs[0].dtype;
  const View& input = to.view(at.input(0));
  const std::optional<View> planes =
      dtype == DType::float32 && reduce.function != Function::multiply
          ? as_planes(input, reduce.axes)
          : std::nullopt;
  // The sums of a single plane are better divided by rows.
  if (planes && at.op.inputs.size() == 1 &&
      (planes->shape[0] > 1 || reduce.function != Function::add)) {
    return add_plane_reduction(to.program, reduce.function, divisor, *planes,
                               to.allocate_dense(at.result(), layout_of(input)));
  }
  View totals;
  if (at.op.inputs.size() == 2) {
    totals = add_sums_of_products(to.program, reduction, to.view(at.input(0)), to.view(at.input(1)),
                                  divisor);
  } else if (reduce.function == Function::add && dtype == DType::float32) {
    const auto [matrix, lines] = reduction.lines_of(to, at.input(0));
    totals = add_sums(to.program, matrix, lines, divisor);
  } else {
    const View rows = to.matrix(at.input(0), reduction.by_rows, reduction.terms);
    totals = to.program.add_temporary({{reduction.results, 1}, dtype}, row_major(2));
    add_row_reduction(to.program, reduce.function, rows, totals);
  }
  define_from_vector(to, at.result(), totals);
}

void emit(Emitter& to, Site at, const op::Moments& moments) {
  const auto [matrix, lines] =
      Reduction(to.graph.shape(at.input(0)), moments.axes).lines_of(to, at.input(0));
  const MomentViews views = add_moments(to.program, matrix, lines, moments.epsilon);
  int output = 0;
  for (const View& vector : {views.mean, views.residue, views.variance, views.inverse_deviation}) {
    define_from_vector(to, at.result(output++), vector);
  }
}

void emit(Emitter& to, Site at, const op::RunningSum& sum) {
  const View rows = to.rows(at.input(0), sum.axis);
  add_running_sums(to.program, rows, to.allocate_rows(at.result(), sum.axis));
}

void emit(Emitter& to, Site at, const op::Argmax& argmax) {
  const View rows = to.rows(at.input(0), argmax.axis);
  add_argmax(to.program, rows, to.allocate_rows(at.result(), argmax.axis));
}

void emit(Emitter& to, Site at, const op::Argsort& argsort) {
  const View rows = to.rows(at.input(0), argsort.axis);
  add_argsort(to.program, argsort.descending, rows, to.allocate_rows(at.result(), argsort.axis));
}

void emit(Emitter& to, Site at, const op::Softmax& softmax) {
  const View rows = to.rows(at.input(0), softmax.axis);
  add_softmax(to.program, softmax.logarithm, rows, to.view(at.input(1)),
              to.allocate_rows(at.result(), softmax.axis));
}

void emit(Emitter& to, Site at, const op::LayerNorm& norm) {
  const View rows = to.rows(at.input(0), norm.axis);
  const View gamma = to.dense(at.input(1));
  if (at.op.inputs.size() == 2) {
    return add_rms_norm(to.program, rows, gamma, norm.epsilon,
                        to.allocate_rows(at.result(), norm.axis));
  }
  const View beta = to.dense(at.input(2));
  add_layer_norm(to.program, rows, gamma, beta, norm.epsilon,
                 to.allocate_rows(at.result(), norm.axis));
}

}  // namespace parton::hpu
