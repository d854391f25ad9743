// Normalization by the statistics of a batch, in one process or across ranks.
#include "ops/core/core.h"
#include "ops/nn/standardization.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/ranks.h"

namespace parton::ops {
namespace {

struct BatchNorm : RealOperator<BatchNorm> {
  explicit BatchNorm(bool rectifies) : rectifies(rectifies) {}

  bool rectifies;
  double eps = 1e-3F;  // MXNet's default has a float's precision.
  float momentum = 0.9F;
  bool fix_gamma = true;
  bool use_global_stats = false;
  bool output_mean_var = false;
  int axis = 1;

  void shared_fields(Fields& fields) {
    fields.optional("eps", eps);
    fields.optional("momentum", momentum);
    fields.optional("fix_gamma", fix_gamma);
    fields.optional("use_global_stats", use_global_stats);
    fields.optional("output_mean_var", output_mean_var);
    fields.hints({"cudnn_off", "min_calib_range", "max_calib_range"});
  }

  void fields(Fields& fields) override {
    shared_fields(fields);
    fields.optional("axis", axis);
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
      Moments m{args.inputs[3].as<T>()[channel], args.inputs[4].as<T>()[channel]};
      if (!args.new_states.empty()) {
        // An empty batch has no statistics, so it leaves the moving ones where they are.
        if (s.outer * s.inner > 0) m = moments_of_channel(x, s, channel);
        args.new_states[0].as<T>()[channel] = static_cast<T>(m.mean);
        args.new_states[1].as<T>()[channel] = static_cast<T>(m.variance);
      }
      const double gamma = fix_gamma ? 1 : args.inputs[1].as<T>()[channel];
      const auto scale = static_cast<T>(gamma / std::sqrt(m.variance + eps));
      const Center<T> center(m.mean);
      const T beta = args.inputs[2].as<T>()[channel];
      for_channel(s, channel, [=](Index i) { y[i] = center.subtracted_from(x[i]) * scale + beta; });
      if (rectifies) for_channel(s, channel, [=](Index i) { y[i] = y[i] < 0 ? 0 : y[i]; });
      report<T>(args, channel, m.mean, 1 / std::sqrt(m.variance + eps));
    };
    for_ranges(s.extent, s.outer * s.inner, args.num_threads, [&](Index first, Index last) {
      for (Index channel = first; channel < last; ++channel) normalize(channel);
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const auto by_channel = [&](int i) {
      return core::reshape(args.inputs[i], along(x.shape(), axis));
    };
    const bool updates = behavior(args.training).updates_state;
    const Statistics s =
        updates && !is_empty(x)
            ? Statistics::of(x, axes_besides(x.shape(), axis), eps)
            : Statistics{by_channel(3), {}, by_channel(4), rsqrt(by_channel(4) + eps)};
    const Tensor y = s.normalize(x, fix_gamma ? Tensor() : by_channel(1), by_channel(2));
    Tensors results{rectifies ? relu(y) : y};
    const auto add_vector = [&](const Tensor& statistic) {
      results.push_back(core::reshape(statistic, {x.shape()[axis]}));
    };
    if (output_mean_var) std::ranges::for_each(Tensors{s.mean, s.inverse_deviation}, add_vector);
    if (updates) std::ranges::for_each(Tensors{s.mean, s.variance}, add_vector);
    return results;
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor dy =
        rectifies ? args.output_grads[0] * (args.outputs[0] > 0) : args.output_grads[0];
    const Shape channels = along(x.shape(), axis);
    const Tensor gamma = fix_gamma ? ones(channels, x.dtype()) : as_shape(args.inputs[1], channels);
    if (behavior(args.training).updates_state && x.shape().num_elements() > 0) {
      const Standardized s(x, axis, /*exclude=*/true, eps);
      const Tensor beta_grad = s.total(dy);
      const Tensor gamma_grad = s.total(dy * s.value);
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

// In one process it is BatchNorm along axis 1. MXNet matches its devices by `key` and `ndev`.
struct SyncBatchNorm final : BatchNorm, Collective {
  SyncBatchNorm() : BatchNorm(false) {}

  std::string key;
  int ndev = 1;

  void fields(Fields& fields) override {
    shared_fields(fields);
    fields.optional("key", key);
    fields.optional("ndev", ndev);
  }

  bool is_collective_in(bool training) const override { return behavior(training).updates_state; }

  // In float64, where the sums neither cancel nor overflow.
  Tensors evaluate_across_ranks(const Tensors& inputs) const override {
    const Tensor x = as_dtype(inputs[0], DType::float64);
    const Shape channels = along(x.shape(), axis);
    const auto by_channel = [&](int input) {
      return as_shape(as_dtype(inputs[input], DType::float64), channels);
    };
    const AxisSplit s(x.shape(), axis);
    const auto count =
        sum_over_ranks(Tensor::from(std::vector{s.outer * s.inner}, {1})).item<double>();
    const auto average = [&](const Tensor& terms) {
      return sum_over_ranks(sum_to(terms, channels)) / count;
    };
    const Tensor mean = count > 0 ? average(x) : by_channel(3);
    const Tensor centered = x - mean;
    const Tensor variance = count > 0 ? average(square(centered)) : by_channel(4);
    const Tensor scale = rsqrt(variance + eps);
    const Tensor y = centered * (fix_gamma ? scale : scale * by_channel(1)) + by_channel(2);

    Tensors results{as_dtype(y, inputs[0].dtype())};
    for (const Tensor& statistic :
         output_mean_var ? Tensors{mean, scale, mean, variance} : Tensors{mean, variance}) {
      results.push_back(as_dtype(as_shape(statistic.detach(), {s.extent}), inputs[3].dtype()));
    }
    return update_states(*this, behavior(true), inputs, std::move(results));
  }
};

void register_batch_norm() {
  constexpr OpKind general = OpKind::general;
  const std::vector<std::string> inputs{"data", "gamma", "beta", "moving_mean", "moving_var"};
  register_operator<BatchNorm>(
      {"BatchNorm", inputs, general, {"BatchNorm_v1", "CuDNNBatchNorm", "_npx_batch_norm"}}, false);
  register_operator<BatchNorm>(
      {"_contrib_BatchNormWithReLU", inputs, general, {"_npx_batch_norm_with_relu"}}, true);
  register_operator<SyncBatchNorm>(
      {"_contrib_SyncBatchNorm", inputs, general, {"_npx_sync_batch_norm"}});
}

const Family batch_norm_family(register_batch_norm);

}  // namespace
}  // namespace parton::ops
