#include "ops/strided.h"

#include <cstring>

namespace parton::ops {
namespace {

template <std::size_t Bytes>
void copy_row(const std::byte* from, std::byte* to, const Row& row) {
  if (row.step[0] == 1 && row.step[1] == 1) {
    std::memcpy(to, from, row.count * Bytes);
    return;
  }
  constexpr auto width = static_cast<Index>(Bytes);
  for (Index i = 0; i < row.count; ++i) {
    std::memcpy(to + i * row.step[1] * width, from + i * row.step[0] * width, Bytes);
  }
}

}  // namespace

StridedLoop::StridedLoop(const Shape& shape, std::initializer_list<Shape> operand_strides)
    : size_(shape.num_elements()) {
  for (int index = shape.rank() - 1; index >= 0; --index) {
    if (shape[index] == 1) continue;
    Axis axis{.extent = shape[index]};
    bool runs_on = rank_ > 0;
    int operand = 0;
    for (const Shape& strides : operand_strides) {
      axis.stride[operand] = strides[index];
      runs_on =
          runs_on && strides[index] == axes_[rank_ - 1].stride[operand] * axes_[rank_ - 1].extent;
      ++operand;
    }
    if (runs_on) {
      axes_[rank_ - 1].extent *= axis.extent;
    } else {
      axes_[rank_++] = axis;
    }
  }
}

void StridedLoop::walk(Index first, Index last, FunctionRef<void(const Row&)> visit) const {
  while (first < last) {
    Row row{.offset = {},
            .step = axes_[0].stride,
            .count = std::min(axes_[0].extent - first % axes_[0].extent, last - first)};
    Index rest = first;
    for (int index = 0; index < rank_ && rest > 0; ++index) {
      const Axis& axis = axes_[index];
      for (int operand = 0; operand < 3; ++operand) {
        row.offset[operand] += rest % axis.extent * axis.stride[operand];
      }
      rest /= axis.extent;
    }
    visit(row);
    first += row.count;
  }
}

void StridedLoop::run(int threads, FunctionRef<void(const Row&)> visit) const {
  for_ranges(size_, 1, threads, [&](Index first, Index last) { walk(first, last, visit); });
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1,
            "the shapes do not broadcast: extents {} and {} meet, but must be equal or 1", a[axis],
            b[axis]);
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  const Shape dense = row_major_strides(from);
  Shape strides = Shape::filled(to.rank(), 0);
  for (int axis = -from.rank(); axis < 0; ++axis) strides[axis] = from[axis] == 1 ? 0 : dense[axis];
  return strides;
}

void copy_region(const Shape& shape, const Region& from, const Region& to, int threads) {
  const auto width = static_cast<Index>(size_of(from.tensor.spec.dtype));
  const auto copy = width == 8   ? copy_row<8>
                    : width == 4 ? copy_row<4>
                    : width == 2 ? copy_row<2>
                                 : copy_row<1>;
  StridedLoop(shape, {from.strides, to.strides}).run(threads, [&](const Row& row) {
    copy(from.tensor.as<const std::byte>() + (from.offset + row.offset[0]) * width,
         to.tensor.as<std::byte>() + (to.offset + row.offset[1]) * width, row);
  });
}

void fill_region(const Shape& shape, double value, const Region& to, int threads) {
  Element element(value, to.tensor.spec.dtype);
  copy_region(shape, {element.view(), Shape::filled(shape.rank(), 0)}, to, threads);
}

void fill_tensor(const TensorView& tensor, double value, int threads) {
  fill_region(tensor.shape(), value, {tensor}, threads);
}

}  // namespace parton::ops
