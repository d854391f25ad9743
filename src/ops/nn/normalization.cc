// Normalizations of each sample by its own statistics.
#include "ops/core/core.h"
#include "ops/core/restriction.h"
#include "ops/nn/standardization.h"

namespace parton::ops {
namespace {

struct LineNorm : RealOperator<LineNorm> {
  int axis = -1;
  double eps = 0;
  bool output_mean_var = false;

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
      const Moments m = moments_of(x, s.extent);
      const auto scale = static_cast<T>(1 / std::sqrt(m.variance + eps));
      const Center<T> center(m.mean);
      for (Index i = 0; i < s.extent; ++i)
        y[i] = center.subtracted_from(x[i]) * scale * gamma[i] + beta[i];
      report<T>(args, index, m.mean, std::sqrt(m.variance + eps));
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    const Standardized s(x, axis, /*exclude=*/false, eps);
    return {s.backward(dy * as_shape(args.inputs[1], along(x.shape(), axis))),
            sum_along(dy * s.value, axis), sum_along(dy, axis)};
  }
};

struct CoreLayerNorm final : LineNorm {
  void fields(Fields& fields) override {
    fields.required("axis", axis);
    fields.required("epsilon", eps);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_axis(inputs[0].shape, axis);
    return LineNorm::infer(inputs);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Shape line = along(x.shape(), axis);
    const Statistics s = Statistics::of(x, {axis}, eps);
    return {(x - s.mean - s.residue) * s.inverse_deviation * core::reshape(args.inputs[1], line) +
            core::reshape(args.inputs[2], line)};
  }
};

struct CoreRmsNorm final : LoweredOperator {
  int axis = 0;
  double epsilon = 0;

  void fields(Fields& fields) override {
    fields.required("axis", axis);
    fields.required("epsilon", epsilon);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require_axis(x.shape, axis);
    inputs.expect(1, {{x.shape[axis]}, x.dtype});
    return {x};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    return {x * rsqrt(core::reduce("mean", x * x, {axis}) + epsilon) *
            core::reshape(args.inputs[1], along(x.shape(), axis))};
  }
};

struct LayerNorm final : LineNorm {
  float given_eps = 1e-5F;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("eps", given_eps);
    fields.optional("output_mean_var", output_mean_var);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    eps = given_eps;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const int line = args.outputs[0].shape.index_of(axis);
    Tensors results = invoke("core.layer_norm", args.inputs, {{"axis", line}, {"epsilon", eps}});
    if (!output_mean_var) return results;
    const Statistics s = Statistics::of(args.inputs[0], {line}, eps);
    return {results[0], s.mean, 1 / s.inverse_deviation};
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
      const Moments m = moments_of(x, size);
      const double deviation = std::sqrt(m.variance + eps);
      const Center<T> center(m.mean);
      for (Index part = 0; part < parts; ++part) {
        const Index entry = index % shape[1] * parts + part;
        const auto scale = static_cast<T>(args.inputs[1].as<T>()[entry] / deviation);
        const T beta = args.inputs[2].as<T>()[entry];
        for (Index i = part * size / parts, end = i + size / parts; i < end; ++i) {
          y.start[i] = center.subtracted_from(x.start[i]) * scale + beta;
        }
      }
      report<T>(args, index, m.mean, deviation);
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape groups = grouped(args.outputs[0].shape);
    const Index parts = std::max<Index>(args.inputs[1].shape()[0] / groups[1], 1);
    const Tensor x =
        core::reshape(args.inputs[0], {groups[0], groups[1], parts, groups[2] / parts});
    const Statistics s = Statistics::of(x, {2, 3}, eps);
    const auto entries = [&](int i) {
      return core::reshape(args.inputs[i], {groups[1], parts, 1});
    };
    Tensors results{is_empty(x) ? x : s.normalize(x, entries(1), entries(2))};
    if (output_mean_var) results.insert(results.end(), {s.mean, 1 / s.inverse_deviation});
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = core::reshape(results[i], args.outputs[i].shape);
    }
    return results;
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Shape shape = grouped(x);
    const Index entries = args.inputs[1].shape()[0];
    const Shape scaled{x[0], entries, x.slice(1).num_elements() / std::max<Index>(entries, 1)};
    const Tensor dy = as_shape(args.output_grads[0], scaled);
    const Standardized s(as_shape(args.inputs[0], shape), 2, /*exclude=*/false, eps);
    return {
        as_shape(s.backward(as_shape(dy * as_shape(args.inputs[1], along(scaled, 1)), shape)), x),
        sum_along(dy * as_shape(s.value, scaled), 1), sum_along(dy, 1)};
  }
};

void register_normalization() {
  constexpr OpKind general = OpKind::general;
  const std::vector<std::string> inputs{"data", "gamma", "beta"};
  register_operator<CoreLayerNorm>({"core.layer_norm", {"x", "gamma", "beta"}});
  register_operator<CoreRmsNorm>({"core.rms_norm", {"x", "gamma"}});
  register_operator<LayerNorm>({"LayerNorm", inputs, general, {"_npx_layer_norm"}});
  register_operator<GroupNorm>({"GroupNorm", inputs, general, {"_npx_group_norm"}}, false);
  register_operator<GroupNorm>({"InstanceNorm", inputs, general, {"_npx_instance_norm"}}, true);
}

const Family normalization_family(register_normalization);

}  // namespace
}  // namespace parton::ops
