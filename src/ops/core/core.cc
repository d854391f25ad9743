#include "ops/core/core.h"

#include <algorithm>
#include <string>

#include "ops/call.h"
#include "ops/gradients.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/values/tensor_impl.h"

namespace parton::core {

Tensor apply(std::string_view name, const Tensors& inputs) {
  return call("core." + std::string(name), inputs);
}

Tensor apply(std::string_view name, const Tensor& a, double b) {
  return apply(name, {a, scalar(b, a.dtype())});
}

Tensor apply(std::string_view name, double a, const Tensor& b) {
  return apply(name, {scalar(a, b.dtype()), b});
}

Tensor select(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return call("core.select", {condition, a, b});
}

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : call("core.cast", {x}, {{"dtype", dtype}});
}

Tensor clamp(const Tensor& x, double low, double high) {
  return apply("minimum", apply("maximum", x, low), high);
}

Tensor constant(const Tensor& elements) {
  return call("core.constant", {}, constant_attrs(elements));
}

Tensor scalar(double value, DType dtype) {
  return constant(converted(Tensor::from(std::vector{value}, {}), dtype));
}

Tensor full(const Shape& shape, double value, DType dtype) {
  return broadcast(scalar(value, dtype), shape);
}

Tensor range(std::int64_t count) { return call("core.range", {}, {{"count", count}}); }

Tensor coordinates(const Shape& shape, int axis) {
  return core::reshape(range(shape[axis]), ops::along(shape, axis));
}

Tensor random_bits(const Tensor& key, const Shape& shape) {
  return call("core.random_bits", {key}, {{"shape", shape}});
}

Tensor random_fractions(const Tensor& key, const Shape& shape, DType dtype) {
  return apply("multiply", core::cast(random_bits(key, shape), dtype), 0x1p-53);
}

Tensor check(const Tensor& x, const Tensor& valid, std::string_view message) {
  return call("core.check", {x, valid}, {{"message", message}});
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : call("core.reshape", {x}, {{"shape", shape}});
}

Tensor transpose(const Tensor& x, const Shape& axes) {
  return std::ranges::is_sorted(axes) ? x : call("core.transpose", {x}, {{"axes", axes}});
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : call("core.broadcast", {x}, {{"shape", shape}});
}

Tensor slice(const Tensor& x, const Shape& begin, const Shape& step, const Shape& shape) {
  if (shape == x.shape() && step == Shape::filled(shape.rank(), 1)) return x;
  return call("core.slice", {x}, {{"begin", begin}, {"step", step}, {"shape", shape}});
}

Tensor narrow(const Tensor& x, int axis, std::int64_t begin, std::int64_t count,
              std::int64_t step) {
  Shape shape = x.shape();
  Shape begins = Shape::filled(shape.rank(), 0);
  Shape steps = Shape::filled(shape.rank(), 1);
  shape[axis] = count;
  begins[axis] = begin;
  steps[axis] = step;
  return core::slice(x, begins, steps, shape);
}

Tensor concatenate(const Tensors& parts, int axis) {
  if (parts.size() == 1) return parts[0];
  return call("core.concatenate", parts,
              {{"axis", parts.at(0).shape().index_of(axis)}, {"count", parts.size()}});
}

Tensor pad(const Tensor& x, const Tensor& value, const Shape& before, const Shape& after,
           const Shape& between) {
  const Shape none = Shape::filled(before.rank(), 0);
  if (before == none && after == none && between == none) return x;
  return call("core.pad", {x, value}, {{"before", before}, {"after", after}, {"between", between}});
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  return call("core.gather", {x, indices}, {{"axis", x.shape().index_of(axis)}});
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
               std::string_view combine) {
  return call("core.scatter", {x, indices, updates},
              {{"axis", x.shape().index_of(axis)}, {"combine", combine}});
}

Tensor reduce(std::string_view function, const Tensor& x, const Shape& axes) {
  if (axes.rank() == 0) return x;
  return call("core.reduce_" + std::string(function), {x}, {{"axes", axes}});
}

Tensor matmul(const Tensor& a, const Tensor& b) { return call("core.matmul", {a, b}); }

}  // namespace parton::core
