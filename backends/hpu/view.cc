#include "view.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace parton::hpu {

Layout row_major(int rank) { return rank == 0 ? Layout() : with_innermost(rank, rank - 1); }

Layout with_innermost(int rank, int axis) {
  Layout layout;
  for (int other = 0; other < rank; ++other) {
    if (other != axis) layout.push_back(other);
  }
  layout.push_back(axis);
  return layout;
}

Layout layout_of(const View& view) {
  std::vector<std::int64_t> axes(view.shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(
      axes, {}, [&](std::int64_t axis) { return -std::abs(view.strides[static_cast<int>(axis)]); });
  return Layout(axes);
}

View dense_view(int buffer, const TensorSpec& spec, const Layout& layout) {
  const Shape& shape = spec.shape;
  View view{buffer, 0, shape, shape, spec.dtype};
  Index step = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(layout[i]);
    view.strides[axis] = step;
    step *= shape[axis];
  }
  return view;
}

bool is_dense(const View& view, const Layout& layout) {
  const View dense = dense_view(view.buffer, {view.shape}, layout);
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != dense.strides[axis]) return false;
  }
  return true;
}

bool repeats(const View& view) {
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

View permuted(const View& view, const Shape& axes) {
  View result = view;
  for (int i = 0; i < axes.rank(); ++i) {
    result.shape[i] = view.shape[static_cast<int>(axes[i])];
    result.strides[i] = view.strides[static_cast<int>(axes[i])];
  }
  return result;
}

View narrowed(View view, int axis, Index begin, Index count) {
  view.offset += begin * view.strides[axis];
  view.shape[axis] = count;
  return view;
}

View broadcast(const View& view, const Shape& shape) {
  View result{view.buffer, view.offset, shape, Shape::filled(shape.rank(), 0), view.dtype};
  for (int axis = -view.shape.rank(); axis < 0; ++axis) {
    if (view.shape[axis] == shape[axis]) result.strides[axis] = view.strides[axis];
  }
  return result;
}

View vector_along(const View& view, const Shape& shape, int axis) {
  return {
      view.buffer, view.offset, {shape[axis]}, {broadcast(view, shape).strides[axis]}, view.dtype};
}

// From the inside out, each new axis takes its elements from a run of old axes that are dense
// among themselves.
std::optional<View> reshaped(const View& view, const Shape& shape) {
  View result{view.buffer, view.offset, shape, shape, view.dtype};
  int old_axis = view.shape.rank() - 1;
  Index left_in_run = 1;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (; left_in_run % shape[axis] != 0; --old_axis) {
      if (view.shape[old_axis] == 1) continue;
      if (left_in_run == 1) stride = view.strides[old_axis];
      if (view.strides[old_axis] != stride * left_in_run) return std::nullopt;
      left_in_run *= view.shape[old_axis];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left_in_run /= shape[axis];
  }
  return result;
}

std::optional<View> as_matrix(const View& view, Index columns) {
  const std::optional<View> matrix = reshaped(view, {view.shape.num_elements() / columns, columns});
  return matrix && (columns == 1 || matrix->strides[1] == 1) ? matrix : std::nullopt;
}

std::optional<View> as_rows(const View& view, int axis) {
  return as_matrix(permuted(view, with_innermost(view.shape.rank(), axis)), view.shape[axis]);
}

}  // namespace parton::hpu
