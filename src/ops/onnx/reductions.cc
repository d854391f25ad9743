// ONNX's operators along axes: reductions, running results and softmax.
#include <numeric>

#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"
#include "ops/onnx/scans.h"

namespace parton::onnx {
namespace {

Shape without_axes(const Shape& shape, const Shape& axes) {
  Shape rest;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(shape[axis]);
  }
  return rest;
}

Tensor in_asked_rank(const Call& call, const Tensor& y, const Shape& axes) {
  return call.flag("keepdims", true) ? y : core::reshape(y, without_axes(y.shape(), axes));
}

Tensor as_floats(const Tensor& x) {
  return is_floating(x.dtype()) ? x : core::cast(x, DType::float64);
}

// Over no elements, it is the type's other extreme.
Tensor extreme_over(bool largest, const Tensor& x, const Shape& axes) {
  Shape shape = x.shape();
  if (shape.num_elements() > 0) return core::reduce(largest ? "max" : "min", x, axes);
  for (const Index axis : axes) shape[static_cast<int>(axis)] = 1;
  if (x.dtype() == DType::boolean) return core::full(shape, largest ? 0 : 1, x.dtype());
  return dispatch_number(x.dtype(), [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const Tensor element = Tensor::from(std::vector<T>{largest ? lowest : highest}, {});
    return core::broadcast(core::constant(element), shape);
  });
}

// An infinite maximum is not taken out, since that would give NaN.
Tensor finite_or_0(const Tensor& x) {
  return core::select(core::apply("less", abs(x), HUGE_VAL), x, core::scalar(0, x.dtype()));
}

Tensor log_sum_exp(const Tensor& x, const Shape& axes) {
  const Tensor shift = finite_or_0(extreme_over(true, x, axes));
  return log(core::reduce("sum", exp(x - shift), axes)) + shift;
}

Tensor mean_over(const Tensor& x, const Shape& axes) {
  if (is_floating(x.dtype())) return core::reduce("mean", x, axes);
  double count = 1;
  for (const Index axis : axes) count *= static_cast<double>(x.shape()[static_cast<int>(axis)]);
  return core::apply("divide", core::reduce("sum", core::cast(x, DType::int64), axes), count);
}

using Reducer = Tensor (*)(const Tensor& x, const Shape& axes);

Definition reduction(const std::string& name, Reducer reduce) {
  const auto compute = [reduce](const Call& call) {
    const int rank = call.x().shape().rank();
    Integers listed = call.integers("axes", {});
    if (listed.empty() && !call.flag("noop_with_empty_axes")) {
      listed.resize(rank);
      std::iota(listed.begin(), listed.end(), 0);
    }
    for (Index& axis : listed) axis = axis_from_start(axis, rank);
    std::ranges::sort(listed);
    listed.erase(std::unique(listed.begin(), listed.end()), listed.end());
    const Shape axes = axes_from_start(listed, rank);
    return Tensors{in_asked_rank(call, core::cast(reduce(call.x(), axes), call.x().dtype()), axes)};
  };
  return {"Reduce" + name, "data $axes", "keepdims noop_with_empty_axes", compute};
}

Tensor reversed_along(const Tensor& x, int axis) {
  const Index extent = x.shape()[axis];
  return extent > 1 ? core::narrow(x, axis, extent - 1, extent, -1) : x;
}

Tensor first_maximum(const Tensor& x, int axis) {
  return invoke("core.argmax", {x}, {{"axis", axis}})[0];
}

template <bool largest>
Tensors position_of_extreme(const Call& call) {
  const int axis = call.axis("axis", 0, call.x().shape().rank());
  const bool takes_last = call.flag("select_last_index");
  Tensor x = takes_last ? reversed_along(call.x(), axis) : call.x();
  // Negating the lowest integer would leave it the lowest.
  if (!largest) x = is_floating(x.dtype()) ? -x : invoke("_npi_bitwise_not", {x})[0];
  const Tensor first = first_maximum(x, axis);
  return {in_asked_rank(call, takes_last ? static_cast<double>(x.shape()[axis] - 1) - first : first,
                        {axis})};
}

template <bool sums>
Tensors cumulated(const Call& call) {
  const int rank = call.x().shape().rank();
  const int axis = axis_from_start(call.integer("axis"), rank);
  const Index extent = call.x().shape()[axis];
  Tensor x = call.flag("reverse") ? reversed_along(call.x(), axis) : call.x();
  if (call.flag("exclusive") && extent > 0) {
    const Shape none = Shape::filled(rank, 0);
    Shape before = none;
    before[axis] = 1;
    x = core::pad(core::narrow(x, axis, 0, extent - 1), core::scalar(sums ? 0 : 1, x.dtype()),
                  before, none, none);
  }
  x = sums ? invoke("core.cumsum", {x}, {{"axis", axis}})[0]
           : running(x, axis, [](const Tensor& a, const Tensor& b) { return a * b; });
  return {call.flag("reverse") ? reversed_along(x, axis) : x};
}

Tensors log_cum_sum_exp(const Call& call) {
  const auto combine = [](const Tensor& a, const Tensor& b) {
    const Tensor shift = finite_or_0(maximum(a, b));
    return log(exp(a - shift) + exp(b - shift)) + shift;
  };
  return {running(call.x(), call.axis("axis", 0, call.x().shape().rank()), combine)};
}

// Before set 13, all axes from `axis` on are one.
Definition by_lines(std::string op_type, Tensor (*function)(const Tensor& x, int axis)) {
  const auto compute = [function](const Call& call) -> Tensors {
    const Shape shape = call.x().shape();
    const bool merges = call.opset() < 13;
    const int axis = call.axis("axis", merges ? 1 : -1, shape.rank());
    if (shape.num_elements() == 0) return {call.x()};
    if (!merges || axis == shape.rank() - 1) return {function(call.x(), axis)};
    const Shape matrix{shape.slice(0, axis).num_elements(), shape.slice(axis).num_elements()};
    return {core::reshape(function(core::reshape(call.x(), matrix), 1), shape)};
  };
  return {std::move(op_type), "input", "axis", compute};
}

Tensor hardmax(const Tensor& x, int axis) {
  return core::cast(
      core::apply("equal", {first_maximum(x, axis), core::coordinates(x.shape(), axis)}),
      x.dtype());
}

void define_reductions() {
  using In = const Tensor&;
  using Axes = const Shape&;
  define({
      reduction("Sum", [](In x, Axes axes) { return core::reduce("sum", x, axes); }),
      reduction("Prod", [](In x, Axes axes) { return core::reduce("product", x, axes); }),
      reduction("Mean", mean_over),
      reduction("Max", [](In x, Axes axes) { return extreme_over(true, x, axes); }),
      reduction("Min", [](In x, Axes axes) { return extreme_over(false, x, axes); }),
      reduction("L1", [](In x, Axes axes) { return core::reduce("sum", abs(x), axes); }),
      reduction("SumSquare", [](In x, Axes axes) { return core::reduce("sum", x * x, axes); }),
      reduction(
          "L2",
          [](In x, Axes axes) { return sqrt(core::reduce("sum", square(as_floats(x)), axes)); }),
      reduction("LogSum",
                [](In x, Axes axes) { return log(core::reduce("sum", as_floats(x), axes)); }),
      reduction("LogSumExp", [](In x, Axes axes) { return log_sum_exp(as_floats(x), axes); }),
      {"ArgMax", "data", "axis keepdims select_last_index", position_of_extreme<true>},
      {"ArgMin", "data", "axis keepdims select_last_index", position_of_extreme<false>},
      {"CumSum", "x $axis", "exclusive reverse", cumulated<true>},
      {"CumProd", "x $axis", "exclusive reverse", cumulated<false>},
      {"LogCumSumExp", "X", "axis", log_cum_sum_exp},
      by_lines("Softmax", softmax),
      by_lines("LogSoftmax", log_softmax),
      by_lines("Hardmax", hardmax),
  });
}

const ops::Family onnx_reductions_family(define_reductions);

}  // namespace
}  // namespace parton::onnx
