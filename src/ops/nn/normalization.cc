// Normalizations to mean 0 and variance 1. Under `output_mean_var` they also give their statistics,
// through which, as in MXNet, no gradient passes.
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
    centered = x - average(x);
    scale = rsqrt(average(square(centered)) + epsilon);
  }

  Tensor average(const Tensor& x) const { return sum_to(x, kept) * share; }
  Tensor value() const { return centered * scale; }
  Tensor sum_with_value(const Tensor& dy) const { return sum_to(dy * centered, kept) * scale; }
  Tensor backward(const Tensor& dy) const {
    return backward(dy, sum_to(dy, kept), sum_with_value(dy)) * scale;
  }
  // The same without the last factor, from those two sums of `dy`.
  Tensor backward(const Tensor& dy, const Tensor& total, const Tensor& with_value) const {
    return dy - total * share - centered * (with_value * scale * share);
  }

  Shape kept;
  double share;
  Tensor scale;
  Tensor centered;
};

TensorSpecs with_statistics(const TensorSpec& y, bool wanted, const TensorSpec& statistic) {
  return wanted ? TensorSpecs{y, statistic, statistic} : TensorSpecs{y};
}

template <class T>
void report(const KernelArgs& args, Index index, double mean, double spread) {
  if (args.outputs.size() == 1) return;
  args.outputs[1].as<T>()[index] = static_cast<T>(mean);
  args.outputs[2].as<T>()[index] = static_cast<T>(spread);
}

struct BatchNorm final : RealOperator<BatchNorm> {
  explicit BatchNorm(bool rectifies) : rectifies(rectifies) {}

  bool rectifies;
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
    fields.hints({"ndev", "key"});  // SyncBatchNorm's: here one device has the whole batch.
  }

  int num_outputs() const override { return output_mean_var ? 3 : 1; }
  std::vector<int> state_inputs() const override { return {3, 4}; }

  Behavior behavior(bool training) const override {
    return {.updates_state = training && !use_global_stats, .state_momentum = momentum};
  }

  std::optional<Options> attrs_for_fixed_mode(bool training) const override {
    if (training) return std::nullopt;
    return Options{{"use_global_stats", true}};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    // MXNet keeps these in float32 for 16-bit data.
    const TensorSpec channels{{x.shape[axis]},
                              inputs.dtype(1) == x.dtype ? x.dtype : widened(x.dtype)};
    for (int i = 1; i < 5; ++i) inputs.expect(i, channels);
    return with_statistics(x, output_mean_var, channels);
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
        // An empty batch has no statistics, so it leaves the moving ones where they are.
        if (const Index count = s.outer * s.inner; count > 0) {
          m = moments_of(count, [&](const auto& add) { each_index([&](Index i) { add(x[i]); }); });
        }
        args.new_states[0].as<T>()[channel] = static_cast<T>(m.mean);
        args.new_states[1].as<T>()[channel] = static_cast<T>(m.variance);
      }
      const double gamma = fix_gamma ? 1 : args.inputs[1].as<T>()[channel];
      const auto scale = static_cast<T>(gamma / std::sqrt(m.variance + eps));
      const auto mean = static_cast<T>(m.mean);
      const T beta = args.inputs[2].as<T>()[channel];
      each_index([=](Index i) { y[i] = (x[i] - mean) * scale + beta; });
      if (rectifies) each_index([=](Index i) { y[i] = y[i] < 0 ? 0 : y[i]; });
      report<T>(args, channel, m.mean, 1 / std::sqrt(m.variance + eps));
    };
    for_ranges(s.extent, s.outer * s.inner, args.num_threads, [&](Index first, Index last) {
      for (Index channel = first; channel < last; ++channel) normalize(channel);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor dy =
        rectifies ? args.output_grads[0] * (args.outputs[0] > 0) : args.output_grads[0];
    const Shape channels = along(x.shape(), axis);
    const Tensor gamma = fix_gamma ? ones(channels, x.dtype()) : as_shape(args.inputs[1], channels);
    if (behavior(args.training).updates_state && x.shape().num_elements() > 0) {
      const Standardized s(x, channels, eps);
      const Tensor beta_grad = sum_to(dy, channels);
      const Tensor gamma_grad = s.sum_with_value(dy);
      const Shape flat = args.inputs[1].shape();
      return {s.backward(dy, beta_grad, gamma_grad) * (gamma * s.scale),
              fix_gamma ? Tensor() : as_shape(gamma_grad, flat), as_shape(beta_grad, flat)};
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

  int num_outputs() const override { return output_mean_var ? 3 : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    for (int i = 1; i < 3; ++i) inputs.expect(i, {{x.shape[axis]}, x.dtype});
    TensorSpec lines = x;
    lines.shape[axis] = 1;
    return with_statistics(x, output_mean_var, lines);
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), axis);
    const T* const gamma = args.inputs[1].as<T>();
    const T* const beta = args.inputs[2].as<T>();
    for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index index) {
      const Moments m = moments_of(s.extent, [&](const auto& add) {
        for (Index i = 0; i < s.extent; ++i) add(x[i]);
      });
      const auto scale = static_cast<T>(1 / std::sqrt(m.variance + eps));
      const auto mean = static_cast<T>(m.mean);
      for (Index i = 0; i < s.extent; ++i) y[i] = (x[i] - mean) * scale * gamma[i] + beta[i];
      report<T>(args, index, m.mean, std::sqrt(m.variance + eps));
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    Shape lines = x.shape();
    lines[axis] = 1;
    const Standardized s(x, lines, eps);
    return {s.backward(dy * as_shape(args.inputs[1], along(x.shape(), axis))),
            sum_along(dy * s.value(), axis), sum_along(dy, axis)};
  }
};

// Normalizes each sample's groups of channels. The scale and shift have an entry for each group in
// MXNet 1.9, and for each channel in 2.0. InstanceNorm is the case of one group for each channel.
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

  int num_outputs() const override { return output_mean_var ? 3 : 1; }

  // Samples x groups x the rest.
  Shape grouped(const Shape& x) const {
    const Index groups = by_instance ? x[1] : num_groups;
    require(x.rank() >= 3 && groups > 0 && x[1] % groups == 0,
            "it needs three or more axes, and channels that divide into {} groups", groups);
    return {x[0], groups, x.slice(1).num_elements() / groups};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    const Shape groups = grouped(x.shape).slice(0, 2);
    const bool by_channel = inputs.is_known(1) && inputs[1].shape == Shape{x.shape[1]};
    for (int i = 1; i < 3; ++i) inputs.expect(i, {{by_channel ? x.shape[1] : groups[1]}, x.dtype});
    return with_statistics(x, output_mean_var, {groups, x.dtype});
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape shape = grouped(args.inputs[0].shape());
    const Index size = shape[2];
    const Index parts = args.inputs[1].size() / shape[1];
    for_lines<T>(args, {shape, 2}, [&](Line<const T> x, Line<T> y, Index index) {
      const Moments m =
          moments_of(size, [&](const auto& add) { std::for_each(x.start, x.start + size, add); });
      const double deviation = std::sqrt(m.variance + eps);
      const auto mean = static_cast<T>(m.mean);
      for (Index part = 0; part < parts; ++part) {
        const Index entry = index % shape[1] * parts + part;
        const auto scale = static_cast<T>(args.inputs[1].as<T>()[entry] / deviation);
        const T beta = args.inputs[2].as<T>()[entry];
        for (Index i = part * size / parts, end = i + size / parts; i < end; ++i) {
          y.start[i] = (x.start[i] - mean) * scale + beta;
        }
      }
      report<T>(args, index, m.mean, deviation);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Shape shape = grouped(x);
    const Index entries = args.inputs[1].shape()[0];
    const Shape scaled{x[0], entries, x.slice(1).num_elements() / std::max<Index>(entries, 1)};
    const Tensor dy = as_shape(args.output_grads[0], scaled);
    const Standardized s(as_shape(args.inputs[0], shape), {shape[0], shape[1], 1}, eps);
    return {
        as_shape(s.backward(as_shape(dy * as_shape(args.inputs[1], along(scaled, 1)), shape)), x),
        sum_along(dy * as_shape(s.value(), scaled), 1), sum_along(dy, 1)};
  }
};

void register_normalization() {
  constexpr OpKind general = OpKind::general;
  const std::vector<std::string> inputs{"data", "gamma", "beta"};
  const std::vector<std::string> with_states{"data", "gamma", "beta", "moving_mean", "moving_var"};
  register_operator<BatchNorm>({"BatchNorm",
                                with_states,
                                general,
                                {"BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm",
                                 "_npx_batch_norm", "_npx_sync_batch_norm"}},
                               false);
  register_operator<BatchNorm>(
      {"_contrib_BatchNormWithReLU", with_states, general, {"_npx_batch_norm_with_relu"}}, true);
  register_operator<LayerNorm>({"LayerNorm", inputs, general, {"_npx_layer_norm"}});
  register_operator<GroupNorm>({"GroupNorm", inputs, general, {"_npx_group_norm"}}, false);
  register_operator<GroupNorm>({"InstanceNorm", inputs, general, {"_npx_instance_norm"}}, true);
}

const Family normalization_family(register_normalization);

}  // namespace
}  // namespace parton::ops
