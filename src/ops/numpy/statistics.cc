// Variances and running sums.
#include <cmath>

#include "ops/core/core.h"
#include "ops/tensor/reduction.h"

namespace parton::ops {
namespace {

// In two passes, which lose nothing to cancellation. The classic `moments` gives the mean first.
struct Spread final : Operator {
  enum class Kind { moments, variance, deviation };
  explicit Spread(Kind kind) : kind(kind) {}

  Kind kind;
  std::optional<Shape> axis;
  bool keepdims = false;
  int ddof = 0;
  std::optional<DType> dtype;

  void fields(Fields& fields) override {
    fields.optional("keepdims", keepdims);
    if (kind == Kind::moments) return fields.optional("axes", axis);
    fields.optional("axis", axis);
    fields.optional("ddof", ddof);
    fields.optional("dtype", dtype);
  }

  int num_outputs() const override { return kind == Kind::moments ? 2 : 1; }
  double divisor(const ReducedAxes& axes) const {
    return static_cast<double>(axes.terms.num_elements() - ddof);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape shape = ReducedAxes(require_real(inputs[0]).shape, axis).result(keepdims);
    const TensorSpec y{kind == Kind::moments ? at_least_1d(shape) : shape,
                       dtype.value_or(inputs.dtype(0))};
    TensorSpecs outputs(num_outputs(), require_real(y));
    return outputs;
  }

  void run(const KernelArgs& args) const {
    const TensorView& x = args.inputs[0];
    const TensorView& y = args.outputs.back();
    const TensorView& means = args.outputs.front();  // May be `y`, until that is written.
    const ReducedAxes axes(x.shape(), axis);
    reduce(Reducer::mean, x, axes, means, args.num_threads);
    std::vector<double> squares(x.size());
    const StridedLoop loop(x.shape(),
                           {row_major_strides(x.shape()), broadcast_strides(axes.kept, x.shape())});
    loop.run(args.num_threads, [&](const Row& row) {
      for (Index i = 0; i < row.count; ++i) {
        const double offset =
            x.as<double>()[row.offset[0] + i] - means.as<double>()[row.offset[1] + i * row.step[1]];
        squares[row.offset[0] + i] = offset * offset;
      }
    });
    reduce(Reducer::sum, {squares.data(), x.spec}, axes, y, args.num_threads);
    const double count = divisor(axes);
    for (double& value : std::span(y.as<double>(), y.size())) {
      value = kind == Kind::deviation ? std::sqrt(value / count) : value / count;
    }
  }

  void compute(const KernelArgs& args) const override {
    run_as(DType::float64, args, [&](const KernelArgs& wide) { run(wide); });
  }

  // The input in the wider of its own type and the result's.
  static Tensor widest(const Tensor& x, DType result) {
    return result == DType::float64 ? as_dtype(x, result) : x;
  }

  // As in the lowering, the offsets are centered a second time.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor x = widest(args.inputs[0], args.outputs[0].dtype());
    const ReducedAxes axes(x.shape(), axis);
    const auto kept = [&](const Tensor& y) { return as_shape(as_dtype(y, x.dtype()), axes.kept); };
    const auto count = static_cast<double>(axes.terms.num_elements());
    const auto centered = [&](const Tensor& z) { return z - sum_to(z, axes.kept) / count; };
    Tensor grad = centered(centered(x)) * (kept(args.output_grads.back()) / divisor(axes));
    grad = kind == Kind::deviation ? grad / kept(args.outputs[0]) : grad * 2;
    if (kind == Kind::moments) grad += kept(args.output_grads[0]) / count;
    return {as_dtype(grad, args.inputs[0].dtype())};
  }

  // The offsets are centered a second time, to take out what rounding the mean has put in.
  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& y = args.outputs[0];
    const Tensor x = widest(args.inputs[0], y.dtype);
    const ReducedAxes axes(x.shape(), axis);
    const auto mean_of = [&](In terms) { return core::reduce("mean", terms, axes.listed()); };
    const auto as_output = [&](In z) { return core::reshape(core::cast(z, y.dtype), y.shape); };
    if (kind == Kind::deviation && axes.listed().rank() > 0) {  // Its square may be out of range.
      const Tensors moments =
          invoke("core.moments", {x}, {{"axes", axes.listed()}, {"epsilon", 0}});
      return {as_output(std::sqrt(static_cast<double>(axes.terms.num_elements()) / divisor(axes)) /
                        moments[3])};
    }
    const Tensor means = mean_of(x);
    const Tensor offsets = x - means;
    const Tensor variances =
        core::reduce("sum", square(offsets - mean_of(offsets)), axes.listed()) / divisor(axes);
    if (kind == Kind::moments) return {as_output(means), as_output(variances)};
    return {as_output(kind == Kind::deviation ? sqrt(variances) : variances)};
  }
};

// Without an axis, the input is flattened.
struct Cumsum final : Operator {
  std::optional<int> axis;
  std::optional<DType> dtype;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("dtype", dtype);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    const Shape shape = axis ? x.shape : Shape{x.shape.num_elements()};
    shape.index_of(axis.value_or(0));  // Throws if there is no such axis.
    return {{shape, dtype.value_or(x.dtype == DType::boolean ? DType::int64 : x.dtype)}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.outputs[0].shape(), axis.value_or(0));
    const Index block = s.extent * s.inner;
    for_ranges(s.outer, block, args.num_threads, [&](Index first, Index last) {
      for (Index outer = first; outer < last; ++outer) {
        const T* const x = args.inputs[0].as<T>() + outer * block;
        T* const y = args.outputs[0].as<T>() + outer * block;
        std::copy_n(x, s.inner, y);
        for (Index i = s.inner; i < block; ++i) y[i] = y[i - s.inner] + x[i];
      }
    });
  }

  void compute(const KernelArgs& args) const override {
    if (is_floating(args.outputs[0].spec.dtype)) {
      run_as(DType::float64, args, [&](const KernelArgs& wide) { run<double>(wide); });
    } else {
      run_as(DType::int64, args, [&](const KernelArgs& wide) { run<Index>(wide); });
    }
  }

  Tensors gradient(const GradientArgs& args) const override {
    const int along = axis.value_or(0);
    const Tensor grad = flip(cumsum(flip(args.output_grads[0], {along}), along), {along});
    return {as_dtype(as_shape(grad, args.inputs[0].shape()), args.inputs[0].dtype())};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const TensorSpec& y = args.outputs[0];
    const Tensor terms =
        core::reshape(core::cast(x, accumulating_type(x.dtype(), y.dtype)), y.shape);
    const Tensors sums =
        invoke("core.cumsum", {terms}, {{"axis", y.shape.index_of(axis.value_or(0))}});
    return {core::cast(sums[0], y.dtype)};
  }
};

void register_statistics() {
  register_operator<Spread>({"moments", {"data"}}, Spread::Kind::moments);
  register_operator<Spread>({"_npi_var", {"a"}}, Spread::Kind::variance);
  register_operator<Spread>({"_npi_std", {"a"}}, Spread::Kind::deviation);
  register_operator<Cumsum>({"_np_cumsum", {"a"}, OpKind::general, {"cumsum", "_npi_cumsum"}});
}

const Family statistics_family(register_statistics);

}  // namespace
}  // namespace parton::ops
