#include <parton/autograd.h>
#include <parton/nn/normalization.h>

#include "gluon/nn/arguments.h"
#include "gluon/nn/diagnosis.h"
#include "tensor/dispatch/site.h"
#include "tensor/values/tensor_impl.h"

namespace parton::nn {
namespace {

ParameterOptions in_float32(const Initializer& init, bool differentiable) {
  return {.init = init, .differentiable = differentiable, .keeps_float32 = true};
}

// Runs a normalization whose `gamma` has an entry for each position along `axis` of `x`.
Tensor normalized_along(int axis, std::string_view unit, const Parameter& gamma, const Tensor& x,
                        FunctionRef<Tensor()> normalize) {
  return diagnosed(x, normalize, [&](const TensorSpec& input) {
    require_extent(input.shape, axis, gamma.shape()[0], unit);
    require_mixable_type("the input", input.dtype, gamma);
  });
}

void require_spatial_axis(const Shape& x) {
  require(
      x.rank() > 2,
      "the shape of the input is {}, but must be (batch, channels, ...), with at least one more "
      "axis to normalize over",
      x);
}

}  // namespace

BatchNorm::BatchNorm(const BatchNormOptions& options)
    : attrs_{options.axis, options.epsilon, options.momentum, !options.scale,
             options.use_global_stats},
      gamma_(param("gamma", {deferrable("BatchNorm: in_channels", options.in_channels)},
                   in_float32(init::One(), options.scale))),
      beta_(param("beta", gamma_.shape(), in_float32(init::Zero(), options.center))),
      running_mean_(param("running_mean", gamma_.shape(), in_float32(init::Zero(), false))),
      running_var_(param("running_var", gamma_.shape(), in_float32(init::One(), false))) {}

// Freezing changes the attributes only in training mode, so that the export of a frozen layer can
// still be trained.
BatchNormAttrs BatchNorm::present_attrs() const {
  BatchNormAttrs attrs = attrs_;
  if ((running_mean_.is_frozen() || running_var_.is_frozen()) && autograd::is_training()) {
    attrs.use_global_stats = true;
  }
  return attrs;
}

Tensor BatchNorm::forward(const Tensor& x) {
  return normalized_along(attrs_.axis, "channels", gamma_, x, [&] {
    return batch_norm(x, gamma_.data(), beta_.data(), running_mean_.data(), running_var_.data(),
                      present_attrs());
  });
}

Tensor SyncBatchNorm::forward(const Tensor& x) {
  // MXNet's operator has its channels on axis 1.
  const auto swapped = [&](const Tensor& y) {
    return attrs_.axis == 1 ? y : swapaxes(y, 1, attrs_.axis);
  };
  return normalized_along(attrs_.axis, "channels", gamma_, x, [&] {
    return swapped(
        invoke("_contrib_SyncBatchNorm",
               {swapped(x), gamma_.data(), beta_.data(), running_mean_.data(), running_var_.data()},
               {{"eps", attrs_.epsilon},
                {"momentum", attrs_.momentum},
                {"fix_gamma", attrs_.fix_gamma},
                {"use_global_stats", present_attrs().use_global_stats},
                {"key", current_site.block + "_"}})[0]);
  });
}

LayerNorm::LayerNorm(const LayerNormOptions& options)
    : options_(options),
      gamma_(param("gamma", {deferrable("LayerNorm: in_channels", options.in_channels)},
                   {.init = init::One()})),
      beta_(param("beta", gamma_.shape(), {.init = init::Zero()})) {}

Tensor LayerNorm::forward(const Tensor& x) {
  return normalized_along(options_.axis, "features", gamma_, x, [&] {
    return layer_norm(x, gamma_.data_for(x), beta_.data_for(x), options_.axis, options_.epsilon);
  });
}

RMSNorm::RMSNorm(const RMSNormOptions& options)
    : epsilon_(options.epsilon),
      gamma_(param("gamma", {deferrable("RMSNorm: in_channels", options.in_channels)},
                   {.init = init::One()})) {}

Tensor RMSNorm::forward(const Tensor& x) {
  return normalized_along(-1, "features", gamma_, x, [&] {
    if (!gamma_.shape().is_known()) gamma_.set_shape({spec_of(x).shape[-1]});
    return rms_norm(x, gamma_.data_for(x), epsilon_);
  });
}

GroupNorm::GroupNorm(std::int64_t num_groups, double epsilon)
    : epsilon_(epsilon),
      gamma_(
          param("gamma", {positive("GroupNorm: num_groups", num_groups)}, {.init = init::One()})),
      beta_(param("beta", {num_groups}, {.init = init::Zero()})) {}

Tensor GroupNorm::forward(const Tensor& x) {
  const std::int64_t groups = gamma_.shape()[0];
  return diagnosed(
      x,
      [&] {
        return invoke("GroupNorm", {x, gamma_.data(), beta_.data()},
                      {{"num_groups", groups}, {"eps", epsilon_}})[0];
      },
      [&](const TensorSpec& input) {
        require_spatial_axis(input.shape);
        require(
            input.shape[1] % groups == 0,
            "the shape of the input is {}, but its channels, on axis 1, must divide into {} groups",
            input.shape, groups);
        require_type("the input", input.dtype, gamma_.dtype());
      });
}

InstanceNorm::InstanceNorm(const InstanceNormOptions& options)
    : epsilon_(options.epsilon),
      gamma_(param("gamma", {-1}, {.init = init::One(), .differentiable = options.scale})),
      beta_(param("beta", {-1}, {.init = init::Zero(), .differentiable = options.center})) {}

Tensor InstanceNorm::forward(const Tensor& x) {
  return diagnosed(
      x,
      [&] {
        return invoke("InstanceNorm", {x, gamma_.data(), beta_.data()}, {{"eps", epsilon_}})[0];
      },
      [&](const TensorSpec& input) {
        require_spatial_axis(input.shape);
        require_extent(input.shape, 1, gamma_.shape()[0], "channels");
        require_type("the input", input.dtype, gamma_.dtype());
      });
}

}  // namespace parton::nn
