// Tensors as strided views of buffers. Transposes, slices and most reshapes only change the view,
// and a layout such as channels-last is just a choice of strides.
#pragma once

#include <optional>

#include <parton/shape.h>

#include "simd/isa.h"

namespace parton::hpu {

/// The offset and the strides count elements.
struct View {
  /// The `buffer` of a range 0, 1, 2, ..., which has no memory: each element's value is its offset.
  static constexpr int counting = -2;

  int buffer = -1;
  Index offset = 0;
  Shape shape{};
  Shape strides{};
  DType dtype = DType::float32;

  explicit operator bool() const { return buffer != -1; }
  bool operator==(const View& other) const = default;
};

/// A layout lists the axes from the outermost in memory to the innermost.
using Layout = Shape;

Layout row_major(int rank);
/// Row-major, but with `axis` innermost. Channels-last is this for axis 1.
Layout with_innermost(int rank, int axis);
/// The order of the view's strides.
Layout layout_of(const View& view);

View dense_view(int buffer, const TensorSpec& spec, const Layout& layout);
/// Whether the view's elements fill their memory without gaps or repeats, in that layout.
bool is_dense(const View& view, const Layout& layout);
/// Whether the view is a broadcast: some axis has a stride of 0.
bool repeats(const View& view);
View permuted(const View& view, const Shape& axes);
View narrowed(View view, int axis, Index begin, Index count);
/// With stride 0 along the axes that `shape` adds or stretches, by NumPy's rules.
View broadcast(const View& view, const Shape& shape);
/// The vector along `axis` of a view that, broadcast to `shape`, varies along no other.
View vector_along(const View& view, const Shape& shape, int axis);
/// The same elements in row-major order under another shape, if strides can express that.
std::optional<View> reshaped(const View& view, const Shape& shape);

/// The same elements in row-major order as a matrix with dense rows of `columns`, if they are one.
std::optional<View> as_matrix(const View& view, Index columns);
/// The view as a matrix whose dense rows run along `axis`, if it is one.
std::optional<View> as_rows(const View& view, int axis);

}  // namespace parton::hpu
