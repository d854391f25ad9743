// Reductions over axes.
#include <cmath>
#include <limits>

#include "ops/gradients.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

enum class Reducer { sum, mean, prod, max, min };

// Sums and products accumulate in the widest type of their kind.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;

// `reduced` has 1 for each axis to reduce. Neighbouring outputs accumulate together, so that a
// reduction over outer axes still reads memory in order.
template <class T, class Combine>
void reduce(const KernelArgs& args, const Shape& reduced, Accumulator<T> start, bool average,
            const Combine& combine) {
  const Shape& shape = args.inputs[0].shape();
  Shape kept_extents = shape;
  Shape reduced_extents = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    (reduced[axis] != 0 ? kept_extents : reduced_extents)[axis] = 1;
  }
  const Shape strides = row_major_strides(shape);
  const StridedLoop outputs(kept_extents, {strides, row_major_strides(kept_extents)});
  const StridedLoop terms(reduced_extents, {strides});
  const auto divisor = static_cast<Accumulator<T>>(average ? terms.size() : 1);

  constexpr Index block = 64;
  const auto reduce_block = [&](const T* x, Index step, T* y, Index count) {
    std::array<Accumulator<T>, block> totals;
    std::fill_n(totals.begin(), count, start);
    terms.walk(0, terms.size(), [&](const Row& row) {
      for (Index term = 0; term < row.count; ++term) {
        const T* const values = x + row.offset[0] + term * row.step[0];
        for (Index i = 0; i < count; ++i) totals[i] = combine(totals[i], values[i * step]);
      }
    });
    for (Index i = 0; i < count; ++i) y[i] = static_cast<T>(totals[i] / divisor);
  };
  const auto reduce_row = [&](const Row& row) {
    const Index together = row.step[0] == 1 ? block : 4;
    for (Index i = 0; i < row.count; i += together) {
      reduce_block(args.inputs[0].as<T>() + row.offset[0] + i * row.step[0], row.step[0],
                   args.outputs[0].as<T>() + row.offset[1] + i, std::min(together, row.count - i));
    }
  };
  for_ranges(outputs.size(), std::min<Index>(terms.size(), 256), args.num_threads,
             [&](Index first, Index last) { outputs.walk(first, last, reduce_row); });
}

struct Reduce final : Operator {
  Reduce(Reducer reducer, bool numpy) : reducer(reducer), numpy(numpy) {}

  Reducer reducer;
  bool numpy;
  std::optional<Shape> axis;
  bool keepdims = false;
  bool exclude = false;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
    if (!numpy) return fields.optional("exclude", exclude);
    for (const char* key : {"dtype", "initial"}) {
      std::string none = "None";
      fields.choice(key, none, {"None"});
    }
  }

  Shape reduced_axes(const Shape& shape) const {
    if (!axis || (axis->rank() == 0 && !numpy)) return Shape::filled(shape.rank(), 1);
    Shape listed = Shape::filled(shape.rank(), 0);
    for (const Index entry : *axis) {
      require(
          entry >= -shape.rank() && entry < shape.rank() && listed[static_cast<int>(entry)]++ == 0,
          "axis {} must list distinct axes of the input", *axis);
    }
    for (int i = 0; exclude && i < shape.rank(); ++i) listed[i] = 1 - listed[i];
    return listed;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = numpy ? require_real(inputs[0]) : require_number(inputs[0]);
    const bool has_identity = reducer == Reducer::sum || reducer == Reducer::prod ||
                              (reducer == Reducer::mean && is_floating(x.dtype));
    const Shape reduced = reduced_axes(x.shape);
    Shape shape;
    for (int i = 0; i < x.shape.rank(); ++i) {
      require(reduced[i] == 0 || x.shape[i] > 0 || has_identity, "axis {} is empty", i);
      if (reduced[i] == 0 || keepdims) shape.push_back(reduced[i] == 0 ? x.shape[i] : 1);
    }
    return {{shape.rank() == 0 && !numpy ? Shape{1} : shape, x.dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const Shape reduced = reduced_axes(args.inputs[0].shape());
    dispatch_number(args.inputs[0].spec.dtype, [&]<class T>() {
      using A = Accumulator<T>;
      using Limits = std::numeric_limits<A>;
      constexpr A highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
      constexpr A lowest = Limits::has_infinity ? -highest : Limits::lowest();
      switch (reducer) {
        case Reducer::sum:
        case Reducer::mean:
          return reduce<T>(args, reduced, 0, reducer == Reducer::mean,
                           [](A a, A b) { return a + b; });
        case Reducer::prod:
          return reduce<T>(args, reduced, 1, false, [](A a, A b) { return a * b; });
        case Reducer::max:
          return reduce<T>(args, reduced, lowest, false,
                           [](A a, A b) { return a >= b || std::isnan(a) ? a : b; });
        case Reducer::min:
          return reduce<T>(args, reduced, highest, false,
                           [](A a, A b) { return a <= b || std::isnan(a) ? a : b; });
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    Shape kept = x.shape();
    const Shape reduced = reduced_axes(kept);
    double terms = 1;
    for (int i = 0; i < kept.rank(); ++i) {
      if (reduced[i] != 0) terms *= static_cast<double>(std::exchange(kept[i], 1));
    }
    const Tensor y = as_shape(args.outputs[0], kept);
    const Tensor dy = as_shape(args.output_grads[0], kept);
    if (reducer == Reducer::prod) return {dy * y / x};
    // As in MXNet, every element that ties for an extreme gets the whole gradient.
    if (reducer == Reducer::max || reducer == Reducer::min) return {dy * equal(x, y)};
    return {(reducer == Reducer::mean ? dy / terms : dy) + zeros(x.shape(), x.dtype())};
  }
};

// As in MXNet, the positions have the input's type.
struct ArgExtreme final : RealOperator<ArgExtreme> {
  explicit ArgExtreme(bool largest) : largest(largest) {}

  bool largest;
  std::optional<int> axis;
  bool keepdims = false;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
  }

  AxisSplit split(const Shape& shape) const {
    return axis ? AxisSplit(shape, *axis) : AxisSplit({shape.num_elements()}, 0);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(split(x.shape).extent > 0, "the axis is empty");
    Shape shape;
    for (int i = 0; i < x.shape.rank(); ++i) {
      const bool reduced = !axis || i == x.shape.index_of(*axis);
      if (!reduced || keepdims) shape.push_back(reduced ? 1 : x.shape[i]);
    }
    return {{shape.rank() == 0 ? Shape{1} : shape, x.dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s = split(args.inputs[0].shape());
    for_ranges(s.outer * s.inner, s.extent, args.num_threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        const T* const x = args.inputs[0].as<T>() + i / s.inner * s.extent * s.inner + i % s.inner;
        Index best = 0;
        for (Index j = 1; j < s.extent; ++j) {
          const T candidate = x[j * s.inner];
          if (largest ? candidate > x[best * s.inner] : candidate < x[best * s.inner]) best = j;
        }
        args.outputs[0].as<T>()[i] = static_cast<T>(best);
      }
    });
  }

  Tensors gradient(const GradientArgs& /*args*/) const override { return {}; }
};

void register_all() {
  constexpr OpKind general = OpKind::general;
  register_operator<Reduce>({"sum", {"data"}, general, {"sum_axis"}}, Reducer::sum, false);
  register_operator<Reduce>({"mean", {"data"}}, Reducer::mean, false);
  register_operator<Reduce>({"prod", {"data"}}, Reducer::prod, false);
  register_operator<Reduce>({"max", {"data"}, general, {"max_axis"}}, Reducer::max, false);
  register_operator<Reduce>({"min", {"data"}, general, {"min_axis"}}, Reducer::min, false);
  register_operator<Reduce>({"_np_sum", {"a"}}, Reducer::sum, true);
  register_operator<ArgExtreme>({"argmax", {"data"}}, true);
  register_operator<ArgExtreme>({"argmin", {"data"}}, false);
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
