// Convolution and pooling layers over channels-first inputs, in one to three dimensions.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include <parton/nn/basic.h>
#include <parton/ops.h>

namespace parton::nn {

/// One size for every spatial axis, such as 3, or one for each, such as {3, 5}.
class PARTON_API Extents {
 public:
  Extents() = default;
  Extents(std::int64_t each) : values_{each} {}
  Extents(std::initializer_list<std::int64_t> values) : values_(values) {}

 private:
  friend class ConvLayer;
  friend class PoolLayer;

  bool empty() const { return values_.rank() == 0; }
  // Throws, naming `what`, unless it fits `rank` axes.
  Shape for_rank(int rank, const char* what) const;

  Shape values_;
};

/// `padding` is zeros on both sides, and `groups` must divide the channels of both input and
/// output. The other members are as in DenseOptions.
struct ConvOptions {
  Extents strides = 1;
  Extents padding = 0;
  Extents output_padding{};  ///< If transposed: more output at each axis's end, less than a stride.
  Extents dilation = 1;
  std::int64_t groups = 1;
  std::string activation{};
  bool use_bias = true;
  std::int64_t in_channels = -1;  ///< By default, inferred at the first call.
  Initializer weight_initializer{};
  Initializer bias_initializer = init::Zero();
};

/// What the convolution layers of every rank share.
class PARTON_API ConvLayer : public WeightedLayer {
 protected:
  Tensor forward(const Tensor& x) override;

 private:
  template <int Rank, bool Transposed>
  friend struct Conv;

  ConvLayer(int rank, bool transposed, std::int64_t channels, const Extents& kernel_size,
            const ConvOptions& options);

  bool transposed_;
  ConvolutionOptions options_;
};

/// From batch x in_channels x `Rank` axes to batch x `channels` x `Rank` axes. The weight is
/// channels x in_channels / groups x kernel, or if transposed in_channels x channels / groups x
/// kernel. Throws for sizes that are not positive or that do not fit the rank.
template <int Rank, bool Transposed>
struct Conv : ConvLayer {
  Conv(std::int64_t channels, const Extents& kernel_size, const ConvOptions& options = {})
      : ConvLayer(Rank, Transposed, channels, kernel_size, options) {}
};
using Conv1D = Conv<1, false>;
using Conv2D = Conv<2, false>;
using Conv3D = Conv<3, false>;
using Conv1DTranspose = Conv<1, true>;
using Conv2DTranspose = Conv<2, true>;
using Conv3DTranspose = Conv<3, true>;

/// With `ceil_mode`, a last window may reach past the padding.
struct PoolOptions {
  Extents strides{};  ///< By default, the pool size.
  Extents padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< For averages.
};

/// What the pooling layers of every rank share.
class PARTON_API PoolLayer : public HybridBlock {
 protected:
  Tensor forward(const Tensor& x) override;

 private:
  template <int Rank, bool Average>
  friend struct Pool;

  PoolLayer(int rank, const char* type, const Extents& pool_size, const PoolOptions& options);

  Shape kernel_;
  PoolingOptions options_;
};

/// The maximum or the mean of each window of batch x channels x `Rank` axes. Throws for sizes that
/// do not fit the rank.
template <int Rank, bool Average>
struct Pool : PoolLayer {
  explicit Pool(const Extents& pool_size = 2, const PoolOptions& options = {})
      : PoolLayer(Rank, Average ? "avg" : "max", pool_size, options) {}
};
using MaxPool1D = Pool<1, false>;
using MaxPool2D = Pool<2, false>;
using MaxPool3D = Pool<3, false>;
using AvgPool1D = Pool<1, true>;
using AvgPool2D = Pool<2, true>;
using AvgPool3D = Pool<3, true>;

/// Pools over all spatial axes, however many there are, and leaves each with extent 1.
template <bool Average>
class GlobalPool : public HybridBlock {
 protected:
  Tensor forward(const Tensor& x) override { return global_pooling(x, Average ? "avg" : "max"); }
};
using GlobalMaxPool1D = GlobalPool<false>;
using GlobalMaxPool2D = GlobalPool<false>;
using GlobalMaxPool3D = GlobalPool<false>;
using GlobalAvgPool1D = GlobalPool<true>;
using GlobalAvgPool2D = GlobalPool<true>;
using GlobalAvgPool3D = GlobalPool<true>;

}  // namespace parton::nn
