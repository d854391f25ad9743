// Normalizations.
#include <cmath>

#include "ops/gradients.h"
#include "ops/nn/lines.h"

namespace parton::ops {
namespace {

struct Moments {
  double mean;
  double variance;
};

// Two passes, since the mean of squares loses small variances. `each(f)` calls f on every value.
template <class Each>
Moments moments_of(Index count, const Each& each) {
  double sum = 0;
  each([&](double x) { sum += x; });
  const double mean = sum / static_cast<double>(count);
  double squares = 0;
  each([&](double x) { squares += (x - mean) * (x - mean); });
  return {mean, squares / static_cast<double>(count)};
}

// `x` brought to mean 0 and variance 1 over the axes that are 1 in `kept`.
struct Standardized {
  Standardized(const Tensor& x, const Shape& kept, double epsilon)
      : kept(kept),
        share(static_cast<double>(kept.num_elements()) /
              static_cast<double>(x.shape().num_elements())) {
    const Tensor centered = x - average(x);
    scale = rsqrt(average(square(centered)) + epsilon);
    value = centered * scale;
  }

  Tensor average(const Tensor& x) const { return sum_to(x, kept) * share; }
  Tensor backward(const Tensor& dy) const {
    return (dy - average(dy) - value * average(dy * value)) * scale;
  }

  Shape kept;
  double share;
  Tensor scale;
  Tensor value;
};

void require_one_output(bool output_mean_var) {
  require(!output_mean_var, "output_mean_var is not supported");
}

struct BatchNorm final : RealOperator<BatchNorm> {
  double eps = 1e-3F;  // MXNet's default has a float's precision.
  float momentum = 0.9F;
  bool fix_gamma = true;
  bool use_global_stats = false;
  bool output_mean_var = false;
  int axis = 1;

  void fields(Fields& fields) override {
    fields.optional("eps", eps);
    fields.optional("momentum", momentum);
    fields.optional("fix_gamma", fix_gamma);
    fields.optional("use_global_stats", use_global_stats);
    fields.optional("output_mean_var", output_mean_var);
    fields.optional("axis", axis);
    fields.hints({"cudnn_off", "min_calib_range", "max_calib_range"});
  }

  std::vector<int> state_inputs() const override { return {3, 4}; }

  Behavior behavior(bool training) const override {
    return {.updates_state = training && !use_global_stats, .state_momentum = momentum};
  }

  std::optional<Options> attrs_for_fixed_mode(bool training) const override {
    if (training) return std::nullopt;
    return Options{{"use_global_stats", true}};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_one_output(output_mean_var);
    const TensorSpec& x = require_real(inputs[0]);
    // MXNet keeps the parameters in float32 when the data has 16 bits.
    const DType dtype = inputs.dtype(1) == x.dtype ? x.dtype : widened(x.dtype);
    for (int i = 1; i < 5; ++i) inputs.expect(i, {{x.shape[axis]}, dtype});
    return {x};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), axis);
    const T* const x = args.inputs[0].as<T>();
    T* const y = args.outputs[0].as<T>();
    const auto normalize = [&](Index channel) {
      const auto each_index = [&](const auto& visit) {
        for (Index outer = 0; outer < s.outer; ++outer) {
          const Index start = (outer * s.extent + channel) * s.inner;
          for (Index i = start; i < start + s.inner; ++i) visit(i);
        }
      };
      Moments m{args.inputs[3].as<T>()[channel], args.inputs[4].as<T>()[channel]};
      if (!args.new_states.empty()) {
        m = moments_of(s.outer * s.inner,
                       [&](const auto& add) { each_index([&](Index i) { add(x[i]); }); });
        args.new_states[0].as<T>()[channel] = static_cast<T>(m.mean);
        args.new_states[1].as<T>()[channel] = static_cast<T>(m.variance);
      }
      const double gamma = fix_gamma ? 1 : args.inputs[1].as<T>()[channel];
      const auto scale = static_cast<T>(gamma / std::sqrt(m.variance + eps));
      const auto mean = static_cast<T>(m.mean);
      const T beta = args.inputs[2].as<T>()[channel];
      each_index([=](Index i) { y[i] = (x[i] - mean) * scale + beta; });
    };
    for_ranges(s.extent, s.outer * s.inner, args.num_threads, [&](Index first, Index last) {
      for (Index channel = first; channel < last; ++channel) normalize(channel);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    const Shape channels = along(x.shape(), axis);
    const Tensor gamma = fix_gamma ? ones(channels, x.dtype()) : as_shape(args.inputs[1], channels);
    if (behavior(args.training).updates_state) {
      const Standardized s(x, channels, eps);
      return {s.backward(dy * gamma), fix_gamma ? Tensor() : sum_along(dy * s.value, axis),
              sum_along(dy, axis)};
    }
    const Tensor scale = rsqrt(as_shape(args.inputs[4], channels) + eps);
    const Tensor standard = (x - as_shape(args.inputs[3], channels)) * scale;
    return {dy * (gamma * scale), fix_gamma ? Tensor() : sum_along(dy * standard, axis),
            sum_along(dy, axis)};
  }
};

struct LayerNorm final : RealOperator<LayerNorm> {
  int axis = -1;
  float eps = 1e-5F;
  bool output_mean_var = false;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("eps", eps);
    fields.optional("output_mean_var", output_mean_var);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_one_output(output_mean_var);
    const TensorSpec& x = require_real(inputs[0]);
    for (int i = 1; i < 3; ++i) inputs.expect(i, {{x.shape[axis]}, x.dtype});
    return {x};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), axis);
    const T* const gamma = args.inputs[1].as<T>();
    const T* const beta = args.inputs[2].as<T>();
    for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index /*index*/) {
      const Moments m = moments_of(s.extent, [&](const auto& add) {
        for (Index i = 0; i < s.extent; ++i) add(x[i]);
      });
      const auto scale = static_cast<T>(1 / std::sqrt(m.variance + eps));
      const auto mean = static_cast<T>(m.mean);
      for (Index i = 0; i < s.extent; ++i) y[i] = (x[i] - mean) * scale * gamma[i] + beta[i];
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    Shape lines = x.shape();
    lines[axis] = 1;
    const Standardized s(x, lines, eps);
    return {s.backward(dy * as_shape(args.inputs[1], along(x.shape(), axis))),
            sum_along(dy * s.value, axis), sum_along(dy, axis)};
  }
};

// Normalizes each sample's groups of channels. As in MXNet 1.9, the scale and shift have an entry
// for each group; InstanceNorm is the case of one group for each channel.
struct GroupNorm final : RealOperator<GroupNorm> {
  explicit GroupNorm(bool by_instance)
      : by_instance(by_instance), eps(by_instance ? 1e-3F : 1e-5F) {}

  bool by_instance;
  float eps;
  Index num_groups = 1;
  bool output_mean_var = false;

  void fields(Fields& fields) override {
    fields.optional("eps", eps);
    if (by_instance) return;
    fields.optional("num_groups", num_groups);
    fields.optional("output_mean_var", output_mean_var);
  }

  // Samples x groups x the rest.
  Shape grouped(const Shape& x) const {
    const Index groups = by_instance ? x[1] : num_groups;
    require(x.rank() >= 3 && groups > 0 && x[1] % groups == 0,
            "it needs three or more axes, and channels that divide into {} groups", groups);
    return {x[0], groups, x.slice(1).num_elements() / groups};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_one_output(output_mean_var);
    const TensorSpec& x = require_real(inputs[0]);
    for (int i = 1; i < 3; ++i) inputs.expect(i, {{grouped(x.shape)[1]}, x.dtype});
    return {x};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape shape = grouped(args.inputs[0].shape());
    const Index size = shape[2];
    for_lines<T>(args, {shape, 2}, [&](Line<const T> x, Line<T> y, Index index) {
      const Moments m =
          moments_of(size, [&](const auto& add) { std::for_each(x.start, x.start + size, add); });
      const auto scale =
          static_cast<T>(args.inputs[1].as<T>()[index % shape[1]] / std::sqrt(m.variance + eps));
      const T beta = args.inputs[2].as<T>()[index % shape[1]];
      for (Index i = 0; i < size; ++i) y[i] = (x[i] - static_cast<T>(m.mean)) * scale + beta;
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape shape = grouped(args.inputs[0].shape());
    const Tensor dy = as_shape(args.output_grads[0], shape);
    const Standardized s(as_shape(args.inputs[0], shape), {shape[0], shape[1], 1}, eps);
    return {as_shape(s.backward(dy * as_shape(args.inputs[1], along(shape, 1))),
                     args.inputs[0].shape()),
            sum_along(dy * s.value, 1), sum_along(dy, 1)};
  }
};

struct L2Normalization final : RealOperator<L2Normalization> {
  float eps = 1e-10F;
  std::string mode = "instance";

  void fields(Fields& fields) override {
    fields.optional("eps", eps);
    fields.choice("mode", mode, {"instance", "channel", "spatial"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const int least = mode == "spatial" ? 3 : 2;
    require(inputs[0].shape.rank() >= least, "the input needs at least {} axes", least);
    return {require_real(inputs[0])};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    const AxisSplit s =
        mode == "channel" ? AxisSplit(shape, 1) : split_at_tail(shape, mode == "instance" ? 1 : 2);
    for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index /*index*/) {
      double squares = 0;
      for (Index i = 0; i < s.extent; ++i) squares += double{x[i]} * x[i];
      const auto norm = static_cast<T>(std::sqrt(squares + eps));
      for (Index i = 0; i < s.extent; ++i) y[i] = x[i] / norm;
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& y = args.outputs[0];
    const Tensor& dy = args.output_grads[0];
    Shape lines = x.shape();
    for (int axis = mode == "spatial" ? 2 : 1; axis < (mode == "channel" ? 2 : lines.rank());
         ++axis) {
      lines[axis] = 1;
    }
    return {(dy - y * sum_to(dy * y, lines)) * rsqrt(sum_to(square(x), lines) + eps)};
  }
};

void register_all() {
  register_operator<BatchNorm>(
      {"BatchNorm", {"data", "gamma", "beta", "moving_mean", "moving_var"}});
  register_operator<LayerNorm>({"LayerNorm", {"data", "gamma", "beta"}});
  register_operator<GroupNorm>({"GroupNorm", {"data", "gamma", "beta"}}, false);
  register_operator<GroupNorm>({"InstanceNorm", {"data", "gamma", "beta"}}, true);
  register_operator<L2Normalization>({"L2Normalization", {"data"}});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
