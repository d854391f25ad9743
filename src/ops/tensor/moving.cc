#include "ops/tensor/moving.h"

#include <cstring>

namespace parton::ops {
namespace {

Tensor numbers_from(Index first, const Shape& shape) {
  const auto start = static_cast<double>(first);
  return as_shape(arange(start, start + static_cast<double>(shape.num_elements()), 1, DType::int64),
                  shape);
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
  return (rows + as_dtype(chosen, DType::int64)) * inner + numbers_from(0, {split.inner});
}

Tensors Moving::gradient(const GradientArgs& args) const {
  Tensors numbered = args.inputs;
  Index count = 1;  // The number 0 is for padding.
  for (const int input : moved_inputs()) {
    numbered[input] = numbers_from(count, args.inputs[input].shape());
    count += args.inputs[input].shape().num_elements();
  }
  Options settings = attrs();
  if (const char* key = padding_key()) settings.set(key, 0);
  const Tensor totals =
      sum_at(invoke(schema().name, numbered, settings)[0], args.output_grads[0], {count});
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
