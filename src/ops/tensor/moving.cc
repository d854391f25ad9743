#include "ops/tensor/moving.h"

#include <cstring>
#include <unordered_map>

#include "ops/core/core.h"

namespace parton::ops {
namespace {

Tensor numbers_from(Index first, const Shape& shape) {
  const auto start = static_cast<double>(first);
  return as_shape(arange(start, start + static_cast<double>(shape.num_elements()), 1, DType::int64),
                  shape);
}

// A selection as a slice of the whole, and the axis of the whole that each of its own follows. That
// is -1 for an axis that has one element, or repeats one.
struct SliceOfWhole {
  explicit SliceOfWhole(const Selection& part)
      : begin(part.whole),
        step(Shape::filled(part.whole.rank(), 1)),
        shape(step),
        sources(Shape::filled(part.shape.rank(), -1)) {
    const Shape dense = row_major_strides(part.whole);
    for (int axis = 0; axis < dense.rank(); ++axis) {
      begin[axis] = part.offset / dense[axis] % part.whole[axis];
    }
    for (int own = 0; own < part.shape.rank(); ++own) {
      if (part.shape[own] == 1 || part.strides[own] == 0) continue;
      int axis = 0;
      while (dense[axis] > std::abs(part.strides[own])) ++axis;
      sources[own] = axis;
      step[axis] = part.strides[own] / dense[axis];
      shape[axis] = part.shape[own];
    }
  }

  Shape begin;
  Shape step;
  Shape shape;
  Shape sources;
};

template <class T>
void add_rows_as(const T* x, const std::vector<Index>& rows, Index width, T* y, Index all_rows) {
  // A row with many terms, such as that of a common word, is summed in float64.
  constexpr int few_terms = 64;
  std::vector<std::uint8_t> terms(all_rows);
  std::unordered_map<Index, std::vector<double>> long_sums;
  const auto add_to = [&](auto* row) { std::transform(row, row + width, x, row, std::plus()); };
  for (const Index index : rows) {
    T* const row = y + index * width;
    if (std::is_integral_v<T> || terms[index] < few_terms) {
      ++terms[index];
      add_to(row);
    } else {
      add_to(long_sums.try_emplace(index, row, row + width).first->second.data());
    }
    x += width;
  }
  for (const auto& [index, sums] : long_sums) std::ranges::copy(sums, y + index * width);
}

}  // namespace

void gather_rows(const KernelArgs& args, Index width, FunctionRef<Index(Index)> source_of,
                 double padding) {
  const TensorView& y = args.outputs[0];
  const std::size_t bytes = size_of(y.spec.dtype);
  const Element pad(padding, y.spec.dtype);
  for_ranges(y.size() / width, width + 8, args.num_threads, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) {
      std::byte* const target = y.as<std::byte>() + row * width * bytes;
      if (const Index source = source_of(row); source >= 0) {
        std::memcpy(target, args.inputs[0].as<std::byte>() + source * width * bytes, width * bytes);
      } else {
        for (Index i = 0; i < width; ++i) std::memcpy(target + i * bytes, pad.data(), bytes);
      }
    }
  });
}

void scatter_rows(const TensorView& from, const std::vector<Index>& rows, const TensorView& to) {
  if (from.size() == 0) return;
  const std::size_t bytes = from.spec.num_bytes() / rows.size();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::memcpy(to.as<std::byte>() + rows[i] * bytes, from.as<std::byte>() + i * bytes, bytes);
  }
}

void add_rows(const TensorView& from, const std::vector<Index>& rows, const TensorView& to) {
  if (from.size() == 0) return;
  const Index width = from.size() / std::ssize(rows);
  dispatch_number(to.spec.dtype, [&]<class T>() {
    add_rows_as(from.as<const T>(), rows, width, to.as<T>(), to.size() / width);
  });
}

Tensor diagonal_numbers(const Shape& shape) {
  const Shape matrix{shape[-2], shape[-1]};
  return core::apply("subtract", {core::coordinates(matrix, 1), core::coordinates(matrix, 0)});
}

Tensor gather_at(const Tensor& x, const Tensor& positions, const Shape& shape) {
  return core::gather(core::reshape(x, {x.shape().num_elements()}), core::reshape(positions, shape),
                      0);
}

Tensor sum_at(const Tensor& positions, const Tensor& values, const Shape& shape) {
  if (shape.num_elements() == 0) return zeros(shape, values.dtype());
  const Index count = positions.shape().num_elements();
  return as_shape(invoke("_sum_rows", {as_shape(positions, {count}), as_shape(values, {count, 1})},
                         {{"rows", shape.num_elements()}})[0],
                  shape);
}

Tensor positions_along(const Shape& shape, int axis, const Tensor& indices) {
  const AxisSplit split(shape, axis);
  const auto inner = static_cast<double>(split.inner);
  const Tensor chosen = as_shape(indices, {split.outer, indices.shape()[axis], split.inner});
  const Tensor rows = numbers_from(0, {split.outer, 1, 1}) * static_cast<double>(split.extent);
  const Tensor lines = rows + as_dtype(chosen, DType::int64);
  return split.inner == 1 ? lines : lines * inner + numbers_from(0, {split.inner});
}

Tensors Moving::gradient(const GradientArgs& args) const {
  Tensors numbered = args.inputs;
  Index count = 1;  // The number 0 is for padding.
  for (const int input : moved_inputs()) {
    numbered[input] = numbers_from(count, args.inputs[input].shape());
    count += args.inputs[input].shape().num_elements();
  }
  const Tensor totals =
      sum_at(invoke(schema().name, numbered, attrs())[0], args.output_grads[0], {count});
  Tensors grads(args.inputs.size());
  Index first = 1;
  for (const int input : moved_inputs()) {
    const Shape shape = args.inputs[input].shape();
    const Index last = first + shape.num_elements();
    grads[input] = as_shape(slice(totals, {{first, last}}), shape);
    first = last;
  }
  return grads;
}

void Selection::narrow(int axis, Index begin, Index count, Index step) {
  offset += begin * strides[axis];
  shape[axis] = count;
  strides[axis] *= step;
}

void Selection::broadcast(int axis, Index extent) {
  if (shape[axis] == extent) return;
  require(shape[axis] == 1 && extent >= 0, "axis {} has extent {}, so it cannot become {}", axis,
          shape[axis], extent);
  narrow(axis, 0, extent, 0);
}

void Selection::permute(const Shape& axes) {
  require(axes.rank() == shape.rank(), "axes {} must list every axis", axes);
  listed_axes(shape, axes);
  const Selection before = *this;
  for (int i = 0; i < shape.rank(); ++i) {
    shape[i] = before.shape[static_cast<int>(axes[i])];
    strides[i] = before.strides[static_cast<int>(axes[i])];
  }
}

void Selection::add_axis(Index extent, Index stride) {
  if (extent == 1) return;
  shape.push_back(extent);
  strides.push_back(stride);
}

Tensor Selection::take_from(const Tensor& x) const {
  const SliceOfWhole slice(*this);
  Tensor y = core::slice(core::reshape(x, whole), slice.begin, slice.step, slice.shape);
  Shape followed;
  Shape once = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (slice.sources[axis] < 0) {
      once[axis] = 1;
    } else {
      followed.push_back(slice.sources[axis]);
    }
  }
  if (!std::ranges::is_sorted(followed)) {  // Only permute() does that, and it keeps the rank.
    Shape order = slice.sources;
    for (int axis = 0, spare = 0; axis < order.rank(); ++axis) {
      if (order[axis] >= 0) continue;
      while (slice.shape[spare] != 1) ++spare;
      order[axis] = spare++;
    }
    y = core::transpose(y, order);
  }
  if (once != shape) y = core::broadcast(core::reshape(y, once), shape);
  return core::reshape(y, result_shape.value_or(shape));
}

Tensor Selection::put_back(const Tensor& part, const Tensor& padding) const {
  const SliceOfWhole slice(*this);
  Tensor rising = part;
  Shape before = slice.begin;
  Shape after = whole;
  Shape between = whole;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const Index span = (shape[axis] - 1) * std::abs(slice.step[axis]);
    if (slice.step[axis] < 0) {
      rising = core::narrow(rising, axis, shape[axis] - 1, shape[axis], -1);
      before[axis] -= span;
    }
    after[axis] = whole[axis] - 1 - before[axis] - span;
    between[axis] = std::abs(slice.step[axis]) - 1;
  }
  return core::pad(rising, padding, before, after, between);
}

TensorSpecs Selecting::infer(ShapeInputs& inputs) const {
  const Selection part = select(inputs[0].shape, inputs[inputs.size() - 1].shape);
  part.shape.num_elements();  // Throws if a product of extents has overflowed.
  return {{part.result_shape.value_or(part.shape), inputs[0].dtype}};
}

void Selecting::compute(const KernelArgs& args) const {
  const Selection part = select(args.inputs.front().shape(), args.inputs.back().shape());
  copy_region(part.shape, {args.inputs[0], part.strides, part.offset},
              {args.outputs[0], row_major_strides(part.shape)}, args.num_threads);
}

Tensors Selecting::lower(const LoweringArgs& args) const {
  return {
      select(args.inputs.front().shape(), args.inputs.back().shape()).take_from(args.inputs[0])};
}

Tensors Repeating::gradient(const GradientArgs& args) const {
  const Shape x = args.inputs[0].shape();
  if (x.num_elements() == 0) return {};
  const Selection part = select(x, args.inputs.back().shape());
  Shape once = part.shape;
  for (int axis = 0; axis < once.rank(); ++axis) {
    if (part.strides[axis] == 0) once[axis] = 1;
  }
  return {as_shape(sum_to(as_shape(args.output_grads[0], part.shape), once), x)};
}

Selection Permuting::select(const Shape& first, const Shape& /*last*/) const {
  Selection result(first);
  result.permute(order(first));
  return result;
}

Tensors Permuting::gradient(const GradientArgs& args) const {
  const Shape axes = order(args.inputs[0].shape());
  Shape inverse = axes;
  for (int i = 0; i < axes.rank(); ++i) inverse[static_cast<int>(axes[i])] = i;
  return {transpose(args.output_grads[0], inverse)};
}

}  // namespace parton::ops
