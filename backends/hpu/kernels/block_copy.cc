// Copies are bound by memory, so the vectors that every processor has are wide enough for them.
#include "kernels/block_copy.h"

#include <algorithm>
#include <cstring>

namespace parton::hpu {
namespace {

constexpr Index line_floats = 16;
constexpr Index short_run = 64;

using Four = float __attribute__((vector_size(16)));

Four load(const float* from) {
  Four four;
  std::memcpy(&four, from, sizeof four);
  return four;
}

void store(Four four, float* to) { std::memcpy(to, &four, sizeof four); }

void copy_elements(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; ++i) {
      to.data[row * to.row_stride + i * to.column_stride] =
          from.data[row * from.row_stride + i * from.column_stride];
    }
  }
}

// From dense columns to dense rows, both of at least four. A last tile overlaps the one before.
void transpose(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  constexpr Index strip = 16;  // A cache line of the target is finished before the next is begun.
  const Index in = from.column_stride;
  const Index out = to.row_stride;
  for (Index first = 0; first < columns; first += strip) {
    for (Index row = 0; row < rows; row += 4) {
      const Index r = std::min(row, rows - 4);
      for (Index column = first; column < std::min(first + strip, columns); column += 4) {
        const Index c = std::min(column, columns - 4);
        const float* const source = from.data + c * in + r;
        const Four a = load(source);
        const Four b = load(source + in);
        const Four e = load(source + 2 * in);
        const Four f = load(source + 3 * in);
        const Four low_ab = __builtin_shufflevector(a, b, 0, 4, 1, 5);
        const Four high_ab = __builtin_shufflevector(a, b, 2, 6, 3, 7);
        const Four low_ef = __builtin_shufflevector(e, f, 0, 4, 1, 5);
        const Four high_ef = __builtin_shufflevector(e, f, 2, 6, 3, 7);
        float* const target = to.data + r * out + c;
        store(__builtin_shufflevector(low_ab, low_ef, 0, 1, 4, 5), target);
        store(__builtin_shufflevector(low_ab, low_ef, 2, 3, 6, 7), target + out);
        store(__builtin_shufflevector(high_ab, high_ef, 0, 1, 4, 5), target + 2 * out);
        store(__builtin_shufflevector(high_ab, high_ef, 2, 3, 6, 7), target + 3 * out);
      }
    }
  }
}

// The three planes of a colour image, into pixels.
void interleave_three(const float* from, Index plane_stride, float* to, Index pixels) {
  Index i = 0;
  for (; i + 4 <= pixels; i += 4) {
    const Four r = load(from + i);
    const Four g = load(from + plane_stride + i);
    const Four b = load(from + 2 * plane_stride + i);
    const Four low = __builtin_shufflevector(r, g, 0, 4, 1, 5);
    const Four high = __builtin_shufflevector(r, g, 2, 6, 3, 7);
    store(__builtin_shufflevector(low, b, 0, 1, 4, 2), to + 3 * i);
    store(__builtin_shufflevector(__builtin_shufflevector(low, b, 3, 3, 5, 5), high, 0, 2, 4, 5),
          to + 3 * i + 4);
    store(__builtin_shufflevector(high, b, 6, 2, 3, 7), to + 3 * i + 8);
  }
  copy_elements({from + i, 1, plane_stride}, {to + 3 * i, 3, 1}, pixels - i, 3);
}

// A call of memcpy would cost more than a short run does.
void copy_run(const float* from, float* to, Index count) {
  if (count > short_run) {
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  for (Index i = 0; i < count; i += 4) {
    const Index at = std::min(i, count - 4);
    store(load(from + at), to + at);
  }
}

// Dense rows of whole cache lines, as most panels have.
void copy_lines(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; i += line_floats) {
      std::memcpy(to.data + row * to.row_stride + i, from.data + row * from.row_stride + i,
                  line_floats * sizeof(float));
    }
  }
}

}  // namespace

void copy_block(Strided<const float> from, Strided<float> to, Index rows, Index columns) {
  // The inner loop should be long, and dense in the target.
  if (columns < 4 ? rows > columns : rows >= 4 && to.column_stride != 1 && to.row_stride == 1) {
    std::swap(rows, columns);
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
  }
  if (rows == 3 && from.column_stride == 1 && to.row_stride == 1 && to.column_stride == 3) {
    return interleave_three(from.data, from.row_stride, to.data, columns);
  }
  if (to.column_stride != 1 || columns < 4) return copy_elements(from, to, rows, columns);
  if (from.column_stride != 0 && from.column_stride != 1) {
    return (from.row_stride == 1 && rows >= 4 ? transpose : copy_elements)(from, to, rows, columns);
  }
  if (from.column_stride == 1 && columns <= short_run && columns % line_floats == 0) {
    return copy_lines(from, to, rows, columns);
  }
  for (Index row = 0; row < rows; ++row) {
    const float* const source = from.data + row * from.row_stride;
    float* const target = to.data + row * to.row_stride;
    if (from.column_stride == 1) {
      copy_run(source, target, columns);
    } else {
      std::fill_n(target, columns, *source);
    }
  }
}

void pack_panels(const Isa& isa, Strided<const float> from, Index rows, Index columns,
                 float* panels) {
  for (Index first = 0; first < columns; first += isa.panel_width) {
    const Index real = std::min(isa.panel_width, columns - first);
    const Index width = round_up(real, isa.lanes);
    float* const panel = panels + first * rows;
    if (width > real) std::fill_n(panel, width * rows, 0.0F);
    copy_block({from.data + first * from.column_stride, from.row_stride, from.column_stride},
               {panel, width, 1}, rows, real);
  }
}

}  // namespace parton::hpu
