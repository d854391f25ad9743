// Normalization layers.
#pragma once

#include <cstdint>

#include <parton/block.h>
#include <parton/ops.h>

namespace parton::nn {

/// `axis` is that of the channels, and `momentum` the share of a running statistic that an update
/// keeps.
struct BatchNormOptions {
  int axis = 1;
  double momentum = 0.9;
  double epsilon = 1e-5;
  bool center = true;             ///< Otherwise `beta` is not trained, and so stays 0.
  bool scale = true;              ///< Otherwise `gamma` exists but has no effect, as if 1.
  bool use_global_stats = false;  ///< Use the running statistics in training too.
  std::int64_t in_channels = -1;  ///< By default, inferred at the first call.
};

/// Normalizes each channel by the batch's statistics in training, and otherwise by their running
/// averages. Its parameters are gamma, beta, running_mean and running_var, one entry a channel.
/// They stay in float32 when a model is cast to 16 bits. After Block::freeze(), training uses the
/// running averages too, and leaves them as they are.
class PARTON_API BatchNorm : public HybridBlock {
 public:
  BatchNorm() : BatchNorm(BatchNormOptions()) {}
  explicit BatchNorm(const BatchNormOptions& options);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  friend class SyncBatchNorm;

  BatchNormAttrs present_attrs() const;

  BatchNormAttrs attrs_;
  Parameter& gamma_;
  Parameter& beta_;
  Parameter& running_mean_;
  Parameter& running_var_;
};

/// A BatchNorm whose batch is that of all ranks of a dist::Session, forward and backward. In
/// training, every rank must make the same calls and backward passes, even with no samples.
class PARTON_API SyncBatchNorm : public BatchNorm {
 public:
  using BatchNorm::BatchNorm;

 protected:
  Tensor forward(const Tensor& x) override;
};

/// `epsilon` is added to the variance, and `in_channels` is the extent of `axis`.
struct LayerNormOptions {
  int axis = -1;
  double epsilon = 1e-5;
  std::int64_t in_channels = -1;  ///< By default, inferred at the first call.
};

/// Normalizes along one axis, in training and prediction alike. Its parameters, gamma and beta, are
/// as long as that axis.
class PARTON_API LayerNorm : public HybridBlock {
 public:
  LayerNorm() : LayerNorm(LayerNormOptions()) {}
  explicit LayerNorm(const LayerNormOptions& options);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  LayerNormOptions options_;
  Parameter& gamma_;
  Parameter& beta_;
};

/// `epsilon` is added to the mean square, and `in_channels` is the extent of the last axis.
struct RMSNormOptions {
  double epsilon = 1e-6;
  std::int64_t in_channels = -1;  ///< By default, inferred at the first call.
};

/// Divides each vector along the last axis by its root mean square, and scales it by gamma.
class PARTON_API RMSNorm : public HybridBlock {
 public:
  RMSNorm() : RMSNorm(RMSNormOptions()) {}
  explicit RMSNorm(const RMSNormOptions& options);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  double epsilon_;
  Parameter& gamma_;
};

/// Normalizes each sample's groups of channels. As in Gluon 1.9, gamma and beta have an entry for
/// each group.
class PARTON_API GroupNorm : public HybridBlock {
 public:
  /// Inputs need three or more axes, and channels that divide into `num_groups`.
  explicit GroupNorm(std::int64_t num_groups, double epsilon = 1e-5);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  double epsilon_;
  Parameter& gamma_;
  Parameter& beta_;
};

/// As in Gluon, gamma is not trained by default.
struct InstanceNormOptions {
  double epsilon = 1e-5;
  bool center = true;  ///< Whether beta is trained.
  bool scale = false;  ///< Whether gamma is trained.
};

/// Normalizes each channel of each sample, which needs three or more axes. Its parameters, gamma
/// and beta, have an entry for each channel.
class PARTON_API InstanceNorm : public HybridBlock {
 public:
  InstanceNorm() : InstanceNorm(InstanceNormOptions()) {}
  explicit InstanceNorm(const InstanceNormOptions& options);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  double epsilon_;
  Parameter& gamma_;
  Parameter& beta_;
};

}  // namespace parton::nn
