#include <algorithm>

#include <parton/nn/spatial.h>

#include "gluon/nn/arguments.h"
#include "gluon/nn/diagnosis.h"

namespace parton::nn {
namespace {

Shape weight_shape(bool transposed, std::int64_t channels, const Shape& kernel,
                   const ConvOptions& options) {
  const std::int64_t groups = positive("Conv: groups", options.groups);
  const auto per_group = [&](std::int64_t count) {
    require(count < 0 || count % groups == 0, "Conv: {} channels do not divide into {} groups",
            count, groups);
    return count < 0 ? count : count / groups;
  };
  const std::int64_t inputs = deferrable("Conv: in_channels", options.in_channels);
  const std::int64_t inputs_per_group = per_group(inputs);
  const std::int64_t outputs_per_group = per_group(positive("Conv: channels", channels));
  Shape shape = transposed ? Shape{inputs, outputs_per_group} : Shape{channels, inputs_per_group};
  for (const std::int64_t extent : kernel) shape.push_back(positive("Conv: kernel_size", extent));
  return shape;
}

// `window` is what one output covers on each spatial axis.
void require_room(const Shape& x, const Shape& window, const Shape& padding) {
  Shape least;
  bool fits = true;
  for (int axis = 0; axis < window.rank(); ++axis) {
    least.push_back(std::max<std::int64_t>(1, window[axis] - 2 * padding[axis]));
    fits = fits && x[2 + axis] >= least[axis];
  }
  require(fits,
          "the shape of the input is {}, but the layer's window needs spatial axes of at least {}; "
          "give a larger input, or more padding",
          x, least);
}

}  // namespace

Shape Extents::for_rank(int rank, const char* what) const {
  if (values_.rank() == 1) return Shape::filled(rank, values_[0]);
  require(values_.rank() == rank, "{} is {}, but must be one size or {}", what, values_, rank);
  return values_;
}

ConvLayer::ConvLayer(int rank, bool transposed, std::int64_t channels, const Extents& kernel_size,
                     const ConvOptions& options)
    : WeightedLayer(weight_shape(transposed, channels,
                                 kernel_size.for_rank(rank, "Conv: kernel_size"), options),
                    options.weight_initializer, options.use_bias ? channels : 0,
                    options.bias_initializer, options.activation),
      transposed_(transposed),
      options_{.stride = options.strides.for_rank(rank, "Conv: strides"),
               .pad = options.padding.for_rank(rank, "Conv: padding"),
               .dilate = options.dilation.for_rank(rank, "Conv: dilation"),
               .groups = options.groups} {
  if (options.output_padding.empty()) return;
  require(transposed, "Conv: output_padding is given, but only a transposed layer takes it");
  options_.adj = options.output_padding.for_rank(rank, "Conv: output_padding");
}

Tensor ConvLayer::forward(const Tensor& x) {
  const auto convolve = transposed_ ? deconvolution : convolution;
  return diagnosed(
      x, [&] { return activate(convolve(x, weight().data_for(x), bias_for(x), options_)); },
      [&](const TensorSpec& input) {
        const Shape filters = weight().shape();
        const std::int64_t channels = transposed_ ? filters[0] : filters[1] * options_.groups;
        Shape window = filters.slice(2);
        require_shape("the input", input.shape, channels_first(channels, window.rank()),
                      input.shape.rank() == filters.rank() ? size_is_fixed : "");
        require(
            input.shape[1] % options_.groups == 0,
            "the shape of the input is {}, but its channels, on axis 1, must divide into {} groups",
            input.shape, options_.groups);
        require_mixable_type("the input", input.dtype, weight());
        if (transposed_) return;
        for (int axis = 0; axis < window.rank(); ++axis) {
          window[axis] = (window[axis] - 1) * options_.dilate[axis] + 1;
        }
        require_room(input.shape, window, options_.pad);
      });
}

PoolLayer::PoolLayer(int rank, const char* type, const Extents& pool_size,
                     const PoolOptions& options)
    : kernel_(pool_size.for_rank(rank, "Pool: pool_size")),
      options_{.type = type,
               .stride = options.strides.empty() ? kernel_
                                                 : options.strides.for_rank(rank, "Pool: strides"),
               .pad = options.padding.for_rank(rank, "Pool: padding"),
               .ceil_mode = options.ceil_mode,
               .count_include_pad = options.count_include_pad} {}

Tensor PoolLayer::forward(const Tensor& x) {
  return diagnosed(
      x, [&] { return pooling(x, kernel_, options_); },
      [&](const TensorSpec& input) {
        require_shape("the input", input.shape, channels_first(-1, kernel_.rank()));
        require_floating_type("the input", input.dtype);
        require_room(input.shape, kernel_, options_.pad);
      });
}

}  // namespace parton::nn
