#include <parton/autograd.h>
#include <parton/nn/normalization.h>

#include "gluon/nn/arguments.h"
#include "tensor/dispatch/site.h"
#include "tensor/values/tensor_impl.h"

namespace parton::nn {
namespace {

ParameterOptions in_float32(const Initializer& init, bool differentiable) {
  return {.init = init, .differentiable = differentiable, .keeps_float32 = true};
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

// Freezing does not show in prediction mode, so that an export can be trained like any other.
BatchNormAttrs BatchNorm::present_attrs() const {
  BatchNormAttrs attrs = attrs_;
  if ((running_mean_.is_frozen() || running_var_.is_frozen()) && autograd::is_training()) {
    attrs.use_global_stats = true;
  }
  return attrs;
}

Tensor BatchNorm::forward(const Tensor& x) {
  return batch_norm(x, gamma_.data(), beta_.data(), running_mean_.data(), running_var_.data(),
                    present_attrs());
}

Tensor SyncBatchNorm::forward(const Tensor& x) {
  // MXNet's operator has its channels on axis 1.
  const auto swapped = [&](const Tensor& y) {
    return attrs_.axis == 1 ? y : swapaxes(y, 1, attrs_.axis);
  };
  return swapped(
      invoke("_contrib_SyncBatchNorm",
             {swapped(x), gamma_.data(), beta_.data(), running_mean_.data(), running_var_.data()},
             {{"eps", attrs_.epsilon},
              {"momentum", attrs_.momentum},
              {"fix_gamma", attrs_.fix_gamma},
              {"use_global_stats", present_attrs().use_global_stats},
              {"key", current_site.block + "_"}})[0]);
}

LayerNorm::LayerNorm(const LayerNormOptions& options)
    : options_(options),
      gamma_(param("gamma", {deferrable("LayerNorm: in_channels", options.in_channels)},
                   {.init = init::One()})),
      beta_(param("beta", gamma_.shape(), {.init = init::Zero()})) {}

Tensor LayerNorm::forward(const Tensor& x) {
  return layer_norm(x, gamma_.data_for(x), beta_.data_for(x), options_.axis, options_.epsilon);
}

RMSNorm::RMSNorm(const RMSNormOptions& options)
    : epsilon_(options.epsilon),
      gamma_(param("gamma", {deferrable("RMSNorm: in_channels", options.in_channels)},
                   {.init = init::One()})) {}

Tensor RMSNorm::forward(const Tensor& x) {
  if (!gamma_.shape().is_known()) gamma_.set_shape({spec_of(x).shape[-1]});
  return rms_norm(x, gamma_.data_for(x), epsilon_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, double epsilon)
    : epsilon_(epsilon),
      gamma_(
          param("gamma", {positive("GroupNorm: num_groups", num_groups)}, {.init = init::One()})),
      beta_(param("beta", {num_groups}, {.init = init::Zero()})) {}

Tensor GroupNorm::forward(const Tensor& x) {
  return invoke("GroupNorm", {x, gamma_.data(), beta_.data()},
                {{"num_groups", gamma_.shape()[0]}, {"eps", epsilon_}})[0];
}

InstanceNorm::InstanceNorm(const InstanceNormOptions& options)
    : epsilon_(options.epsilon),
      gamma_(param("gamma", {-1}, {.init = init::One(), .differentiable = options.scale})),
      beta_(param("beta", {-1}, {.init = init::Zero(), .differentiable = options.center})) {}

Tensor InstanceNorm::forward(const Tensor& x) {
  return invoke("InstanceNorm", {x, gamma_.data(), beta_.data()}, {{"eps", epsilon_}})[0];
}

}  // namespace parton::nn
