// Reductions over axes.
#include "ops/core/core.h"
#include "ops/tensor/reduction.h"

namespace parton::ops {
namespace {

Tensor reduction_gradient(Reducer reducer, const ReducedAxes& axes, const GradientArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor y = as_shape(as_dtype(args.outputs[0], x.dtype()), axes.kept);
  const Tensor dy = as_shape(as_dtype(args.output_grads[0], x.dtype()), axes.kept);
  const auto spread = [&](const Tensor& grad) { return grad + zeros(x.shape(), x.dtype()); };
  const auto unless_nan = [&](const Tensor& grad) {
    return where(equal(x, x), grad, zeros_like(x));
  };
  switch (reducer) {
    case Reducer::sum: return spread(dy);
    case Reducer::mean: return spread(dy / static_cast<double>(axes.terms.num_elements()));
    case Reducer::prod: return dy * y / x;
    case Reducer::nansum: return unless_nan(spread(dy));
    case Reducer::nanprod: return unless_nan(dy * y / x);
    case Reducer::sum_of_sizes: return dy * sign(x);
    case Reducer::root_of_squares: return dy * (x / y);
    // As in MXNet, every element that ties for an extreme gets the whole gradient.
    default: return dy * equal(x, y);
  }
}

// The kernel squares in float64. In float32, squares stay in range only relative to the largest.
Tensor lowered_norm(const Tensor& x, const Shape& axes) {
  const auto plain = [&](const Tensor& terms) {
    return sqrt(core::reduce("sum", square(terms), axes));
  };
  if (x.dtype() == DType::float64 || is_empty(x)) return plain(x);
  const Tensor scale = core::clamp(core::reduce("max", abs(x), axes), 0x1p-126, 0x1p126);
  return plain(x / scale) * scale;
}

Tensor lowered_reduction(Reducer reducer, const ReducedAxes& reduced, const Tensor& x) {
  const Shape axes = reduced.listed();
  const auto nan_as = [&](double value) {
    return core::select(core::apply("equal", {x, x}), x, core::scalar(value, x.dtype()));
  };
  switch (reducer) {
    case Reducer::sum: return core::reduce("sum", x, axes);
    case Reducer::prod: return core::reduce("product", x, axes);
    case Reducer::max: return core::reduce("max", x, axes);
    case Reducer::min: return core::reduce("min", x, axes);
    case Reducer::nansum: return core::reduce("sum", nan_as(0), axes);
    case Reducer::nanprod: return core::reduce("product", nan_as(1), axes);
    case Reducer::sum_of_sizes: return core::reduce("sum", abs(x), axes);
    case Reducer::root_of_squares: return lowered_norm(x, axes);
    case Reducer::mean: break;
  }
  if (is_floating(x.dtype())) return core::reduce("mean", x, axes);
  return core::apply("divide", core::reduce("sum", core::cast(x, DType::int64), axes),
                     static_cast<double>(reduced.terms.num_elements()));
}

struct Reducing : Operator {
  explicit Reducing(Reducer reducer) : reducer(reducer) {}

  Reducer reducer;
  std::optional<Shape> axis;
  bool keepdims = false;

  virtual ReducedAxes axes_of(const Shape& x) const = 0;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
  }

  TensorSpec result(const TensorSpec& x, DType dtype) const {
    const ReducedAxes axes = axes_of(x.shape);
    const TensorSpec y{axes.result(keepdims), dtype};
    if (reducer > Reducer::min) require_real(y);
    const bool needs_terms = reducer == Reducer::max || reducer == Reducer::min ||
                             (reducer == Reducer::mean && !is_floating(dtype));
    for (int i = 0; needs_terms && i < x.shape.rank(); ++i) {
      require(axes.terms[i] > 0, "axis {} is empty", i);
    }
    return y;
  }

  void compute(const KernelArgs& given) const override {
    const DType dtype = given.outputs[0].spec.dtype;
    run_as(is_floating(dtype) ? dtype : DType::int64, given, [&](const KernelArgs& args) {
      const TensorView& x = args.inputs[0];
      reduce(reducer, x, axes_of(x.shape()), args.outputs[0], args.num_threads);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {reduction_gradient(reducer, axes_of(args.inputs[0].shape()), args)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const TensorSpec& y = args.outputs[0];
    const Tensor reduced = lowered_reduction(reducer, axes_of(x.shape()),
                                             core::cast(x, accumulating_type(x.dtype(), y.dtype)));
    return {core::reshape(core::cast(reduced, y.dtype), y.shape)};
  }
};

// An empty list of axes means all of them.
struct Reduce : Reducing {
  using Reducing::Reducing;

  bool exclude = false;
  std::optional<DType> out_dtype;

  void fields(Fields& fields) override {
    Reducing::fields(fields);
    fields.optional("exclude", exclude);
  }

  ReducedAxes axes_of(const Shape& x) const final {
    return {x, axis == Shape() ? std::nullopt : axis, exclude};
  }

  TensorSpecs infer(ShapeInputs& inputs) const final {
    const bool counts = reducer == Reducer::sum && inputs.dtype(0) == DType::boolean;
    const TensorSpec y =
        result(inputs[0], out_dtype.value_or(counts ? DType::int64 : inputs.dtype(0)));
    return {{at_least_1d(y.shape), y.dtype}};
  }
};

struct Norm final : Reduce {
  Norm() : Reduce(Reducer::root_of_squares) {}

  int ord = 2;

  // It has no `exclude`.
  void fields(Fields& fields) override {
    Reducing::fields(fields);  // NOLINT(bugprone-parent-virtual-call)
    fields.optional("ord", ord);
    fields.optional("out_dtype", out_dtype);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require(ord == 1 || ord == 2, "'ord' is {}, but must be 1 or 2", ord);
    if (ord == 1) reducer = Reducer::sum_of_sizes;
  }
};

struct NumpyReduce final : Reducing {
  using Reducing::Reducing;

  std::optional<DType> dtype;

  bool is_extreme() const { return reducer == Reducer::max || reducer == Reducer::min; }

  void fields(Fields& fields) override {
    Reducing::fields(fields);
    if (!is_extreme()) fields.optional("dtype", dtype);
    std::string none = "None";  // MXNet takes no other value either.
    fields.choice("initial", none, {"None"});
  }

  ReducedAxes axes_of(const Shape& x) const override { return {x, axis}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    DType usual = inputs.dtype(0);
    if (reducer == Reducer::mean && !is_floating(usual)) usual = DType::float32;
    if (usual == DType::boolean && !is_extreme()) usual = DType::int64;
    return {result(inputs[0], dtype.value_or(usual))};
  }
};

// `any` is the sum of booleans, and `all` is their product.
struct NumpyTruth final : Reducing {
  using Reducing::Reducing;

  ReducedAxes axes_of(const Shape& x) const override { return {x, axis}; }
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {result(inputs[0], DType::boolean)};
  }

  void compute(const KernelArgs& args) const override {
    run_as(DType::boolean, args, [&](const KernelArgs& flags) { Reducing::compute(flags); });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor flags = core::cast(args.inputs[0], DType::boolean);
    const Shape& shape = args.outputs[0].shape;
    const bool is_all = reducer == Reducer::prod;
    if (is_empty(flags)) return {core::full(shape, is_all ? 1 : 0, DType::boolean)};
    const Shape axes = axes_of(flags.shape()).listed();
    return {core::reshape(core::reduce(is_all ? "min" : "max", flags, axes), shape)};
  }
};

// `flag` is -2 for the norm of all elements, 2 for the nuclear norm, and -1 where `ord` was given.
struct NumpyNorm final : Reducing {
  NumpyNorm() : Reducing(Reducer::root_of_squares) {}

  double ord = 2;
  int flag = -1;

  void fields(Fields& fields) override {
    Reducing::fields(fields);
    fields.optional("ord", ord);
    fields.optional("flag", flag);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    if (ord == 1) reducer = Reducer::sum_of_sizes;
  }

  ReducedAxes axes_of(const Shape& x) const override { return {x, axis}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const bool of_vectors = flag == -2 || axis.value_or(inputs[0].shape).rank() == 1;
    require(flag != 2 && (of_vectors ? ord == 1 || ord == 2 : ord == 2 && flag != -1),
            "only the 1-norm and 2-norm of vectors and the Frobenius norm are supported");
    return {result(inputs[0], inputs.dtype(0))};
  }
};

void register_reductions() {
  const auto add = [](const char* name, Reducer reducer, std::vector<std::string> aliases = {}) {
    register_operator<Reduce>({name, {"data"}, OpKind::general, std::move(aliases)}, reducer);
  };
  add("sum", Reducer::sum, {"sum_axis"});
  add("mean", Reducer::mean);
  add("prod", Reducer::prod);
  add("max", Reducer::max, {"max_axis"});
  add("min", Reducer::min, {"min_axis"});
  add("nansum", Reducer::nansum);
  add("nanprod", Reducer::nanprod);
  register_operator<Norm>({"norm", {"data"}, OpKind::general, {"_npx_norm"}});

  const auto numpy = [](const char* name, std::vector<std::string> aliases) {
    return OpSchema{name, {"a"}, OpKind::general, std::move(aliases)};
  };
  register_operator<NumpyReduce>(numpy("_np_sum", {"_npi_sum"}), Reducer::sum);
  register_operator<NumpyReduce>(numpy("_npi_mean", {}), Reducer::mean);
  register_operator<NumpyReduce>(numpy("_np_prod", {"_np_product", "_npi_prod"}), Reducer::prod);
  register_operator<NumpyReduce>(numpy("_np_max", {"_np_amax", "_npi_max"}), Reducer::max);
  register_operator<NumpyReduce>(numpy("_np_min", {"_np_amin", "_npi_min"}), Reducer::min);
  register_operator<NumpyTruth>(numpy("_np_any", {"_np_sometrue", "_npi_any"}), Reducer::sum);
  register_operator<NumpyTruth>(numpy("_np_all", {"_npi_all"}), Reducer::prod);
  register_operator<NumpyNorm>(numpy("_npi_norm", {}));
}

const Family reductions_family(register_reductions);

}  // namespace
}  // namespace parton::ops
