// The core operators as functions, for writing lowerings. docs/core-operators.md defines them.
// A function whose operator would change nothing returns its input.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <parton/tensor.h>

namespace parton::core {

/// An operator without attributes, by its name after "core.": apply("add", {a, b}).
Tensor apply(std::string_view name, const Tensors& inputs);
/// The same with a scalar of the tensor's type on one side.
Tensor apply(std::string_view name, const Tensor& a, double b);
Tensor apply(std::string_view name, double a, const Tensor& b);
Tensor select(const Tensor& condition, const Tensor& a, const Tensor& b);
Tensor cast(const Tensor& x, DType dtype);
Tensor clamp(const Tensor& x, double low, double high);

/// A node that gives these elements. Arithmetic on a plain tensor would run while tracing, and
/// could broadcast it to a large constant.
Tensor constant(const Tensor& elements);
Tensor scalar(double value, DType dtype);
Tensor full(const Shape& shape, double value, DType dtype);
Tensor range(std::int64_t count);
/// A range that broadcasts along `axis` of `shape`.
Tensor coordinates(const Shape& shape, int axis);
Tensor random_bits(const Tensor& key, const Shape& shape);
/// The same bits as floats from 0 to 1. Rounding can reach 1.
Tensor random_fractions(const Tensor& key, const Shape& shape, DType dtype);
Tensor check(const Tensor& x, const Tensor& valid, std::string_view message);

Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, const Shape& axes);
Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor slice(const Tensor& x, const Shape& begin, const Shape& step, const Shape& shape);
/// A slice along one axis.
Tensor narrow(const Tensor& x, int axis, std::int64_t begin, std::int64_t count,
              std::int64_t step = 1);
Tensor concatenate(const Tensors& parts, int axis);
Tensor pad(const Tensor& x, const Tensor& value, const Shape& before, const Shape& after,
           const Shape& between);
Tensor gather(const Tensor& x, const Tensor& indices, int axis);
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
               std::string_view combine);

/// `function` is "sum", "product", "mean", "max" or "min".
Tensor reduce(std::string_view function, const Tensor& x, const Shape& axes);
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace parton::core
