#include "ops/nn/standardization.h"

#include <limits>

#include "ops/core/core.h"
#include "ops/core/restriction.h"

namespace parton::ops {
namespace {

// Where each combination of positions along `axes` starts, in row-major order.
std::vector<Index> offsets_along(const Shape& shape, const Shape& axes) {
  const Shape strides = row_major_strides(shape);
  std::vector<Index> offsets{0};
  for (const Index listed : axes) {
    const auto axis = static_cast<int>(listed);
    const Index extent = shape[axis];
    const Index stride = strides[axis];
    std::vector<Index> finer;
    finer.reserve(offsets.size() * extent);
    for (const Index offset : offsets) {
      for (Index i = 0; i < extent; ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// The outputs are the two parts of a Center, the variance if there are four, and
// 1 / sqrt(variance + epsilon).
template <class T>
void compute_moments(const KernelArgs& args, const Shape& axes, double epsilon) {
  const Shape& shape = args.inputs[0].shape();
  Shape kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(axis);
  }
  // The last of the axes, as far as they are neighbors, make runs with one step.
  int outer = axes.rank();
  Index length = 1;
  while (outer > 0 && (outer == axes.rank() || axes[outer - 1] + 1 == axes[outer])) {
    length *= shape[static_cast<int>(axes[--outer])];
  }
  const Index step = length > 1 ? row_major_strides(shape)[static_cast<int>(axes[-1])] : 0;
  const std::vector<Index> runs = offsets_along(shape, axes.slice(0, outer));
  const std::vector<Index> starts = offsets_along(shape, kept);
  const Index count = std::ssize(runs) * length;
  for_ranges(std::ssize(starts), count, args.num_threads, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      const Moments m = moments_of(count, [&](const auto& add) {
        for (const Index run : runs) {
          const Line<const T> x{args.inputs[0].as<T>() + starts[i] + run, step};
          for (Index k = 0; k < length; ++k) add(x[k]);
        }
      });
      const Center<T> center(m.mean);
      args.outputs[0].as<T>()[i] = center.rounded;
      args.outputs[1].as<T>()[i] = center.residue;
      if (args.outputs.size() == 4) args.outputs[2].as<T>()[i] = static_cast<T>(m.variance);
      args.outputs.back().as<T>()[i] = static_cast<T>(1 / std::sqrt(m.variance + epsilon));
    }
  });
}

// Of one element of `x` in one of the means.
double share_in(const Shape& x, const Shape& means) {
  return static_cast<double>(means.num_elements()) / static_cast<double>(x.num_elements());
}

TensorSpecs moments_specs(TensorSpec x, const Shape& axes, int count) {
  for (const Index axis : axes) x.shape[static_cast<int>(axis)] = 1;
  return TensorSpecs(count, require_real(x));
}

struct CoreMoments final : RealOperator<CoreMoments> {
  Shape axes;
  double epsilon = 0;

  void fields(Fields& fields) override {
    fields.required("axes", axes);
    fields.required("epsilon", epsilon);
  }

  int num_outputs() const override { return 4; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(
        axes.rank() >= 0 && std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(),
        "'axes' is {}, but must be a tuple that rises", axes);
    for (const Index axis : axes) require_axis(inputs[0].shape, axis);
    return moments_specs(inputs[0], axes, num_outputs());
  }

  template <class T>
  void run(const KernelArgs& args) const {
    compute_moments<T>(args, axes, epsilon);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const auto& [shape, dtype] = args.outputs[0];
    if (is_empty(x)) {
      const Tensor undefined = core::full(shape, NAN, dtype);
      return {undefined, core::full(shape, 0, dtype), undefined, undefined};
    }
    const auto finite_or_zero = [](const Tensor& values) {
      return core::select(core::apply("less", abs(values), INFINITY), values,
                          core::scalar(0, values.dtype()));
    };
    // A first mean that cannot overflow, and its correction.
    const Tensor guess = core::reduce("sum", x * share_in(x.shape(), shape), axes);
    const Tensor offsets = x - guess;
    const Tensor correction = finite_or_zero(core::reduce("mean", offsets, axes));
    const Tensor mean = guess + correction;
    const Tensor residue = finite_or_zero(correction - (mean - guess));
    const Tensor centered = offsets - correction;
    // In this unit, the squares and epsilon can neither overflow nor all vanish.
    const Tensor unit =
        maximum(core::reduce("max", abs(centered), axes),
                std::max<double>(std::sqrt(std::abs(epsilon)), std::numeric_limits<float>::min()));
    const Tensor spread = core::reduce("mean", square(centered / unit), axes);
    return {mean, residue, spread * unit * unit, rsqrt(spread + epsilon / unit / unit) / unit};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& inverse = args.outputs[3];
    const Tensors& grads = args.output_grads;
    const double share = share_in(x.shape(), inverse.shape());
    const Tensor standard = (x - args.outputs[0] - args.outputs[1]) * inverse;
    const Tensor slope = grads[2] * 2 / inverse - grads[3] * inverse * inverse;
    return {standard * (slope * share) + grads[0] * share};
  }
};

// The same without the variance, along one axis or all the others.
struct Standardization final : RealOperator<Standardization> {
  int axis = -1;
  bool exclude = false;
  double eps = 0;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("exclude", exclude);
    fields.optional("eps", eps);
  }

  int num_outputs() const override { return 3; }

  Shape axes_in(const Shape& x) const {
    return exclude ? axes_besides(x, axis) : Shape{x.index_of(axis)};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return moments_specs(inputs[0], axes_in(inputs[0].shape), num_outputs());
  }

  template <class T>
  void run(const KernelArgs& args) const {
    compute_moments<T>(args, axes_in(args.inputs[0].shape()), eps);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Statistics s = Statistics::of(args.inputs[0], axes_in(args.inputs[0].shape()), eps);
    return {s.mean, s.residue, s.inverse_deviation};
  }
};

void register_standardization() {
  register_operator<CoreMoments>({"core.moments", {"x"}});
  register_operator<Standardization>({"_moments", {"data"}});
}

const Family standardization_family(register_standardization);

}  // namespace

Statistics Statistics::of(const Tensor& x, const Shape& axes, double epsilon) {
  const Tensors results = invoke("core.moments", {x}, {{"axes", axes}, {"epsilon", epsilon}});
  return {results[0], results[1], results[2], results[3]};
}

Tensor Statistics::normalize(const Tensor& x, const Tensor& gamma, const Tensor& beta) const {
  const Tensor scale = gamma.defined() ? inverse_deviation * gamma : inverse_deviation;
  const Tensor shift = residue.defined() ? beta - residue * scale : beta;
  return (x - mean) * scale + shift;
}

Shape axes_besides(const Shape& shape, int axis) {
  Shape others;
  for (int other = 0; other < shape.rank(); ++other) {
    if (other != shape.index_of(axis)) others.push_back(other);
  }
  return others;
}

Standardized::Standardized(const Tensor& x, int axis, bool exclude, double epsilon) {
  const Tensors moments =
      invoke("_moments", {x}, {{"axis", axis}, {"exclude", exclude}, {"eps", epsilon}});
  scale = moments[2];
  value = (x - moments[0] - moments[1]) * scale;
  share = share_in(x.shape(), scale.shape());
}

}  // namespace parton::ops
