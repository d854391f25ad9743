#include "kernels/block_copy.h"

#include <algorithm>
#include <utility>

namespace parton::hpu {
namespace {

void copy_elements(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; ++i) {
      to.data[row * to.row_stride + i * to.column_stride] =
          from.data[row * from.row_stride + i * from.column_stride];
    }
  }
}

}  // namespace

void copy_block(const Isa& isa, Strided<const float> from, Strided<float> to, Index rows,
                Index columns) {
  if (from.column_stride == 1 && to.column_stride == 1 && from.row_stride == columns &&
      to.row_stride == columns) {
    columns *= std::exchange(rows, 1);
  }
  // The inner loop should be long, and dense in the target.
  if (columns < 4 ? rows > columns : rows >= 4 && to.column_stride != 1 && to.row_stride == 1) {
    std::swap(rows, columns);
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
  }
  if (rows == 3 && from.column_stride == 1 && to.row_stride == 1 && to.column_stride == 3) {
    return isa.interleave_three(from.data, from.row_stride, to.data, columns);
  }
  if (to.column_stride != 1 || columns < 4) return copy_elements(from, to, rows, columns);
  if (from.column_stride == 1) {
    return isa.copy_rows(from.data, from.row_stride, to.data, to.row_stride, rows, columns);
  }
  if (from.column_stride == 0) {
    for (Index row = 0; row < rows; ++row)
      std::fill_n(to.data + row * to.row_stride, columns, from.data[row * from.row_stride]);
    return;
  }
  if (from.row_stride != 1 || rows < 4) return copy_elements(from, to, rows, columns);
  isa.transpose(from.data, from.column_stride, to.data, to.row_stride, rows, columns);
}

void pack_panels(const Isa& isa, Strided<const float> from, Index rows, Index columns,
                 float* panels) {
  for (Index first = 0; first < columns; first += isa.panel_width) {
    const Index real = std::min(isa.panel_width, columns - first);
    const Index width = round_up(real, isa.lanes);
    float* const panel = panels + first * rows;
    if (width > real) std::fill_n(panel, width * rows, 0.0F);
    copy_block(isa, {from.data + first * from.column_stride, from.row_stride, from.column_stride},
               {panel, width, 1}, rows, real);
  }
}

}  // namespace parton::hpu
