// The attributes with which ONNX slides a window over an image, in the core operators' terms.
#pragma once

#include "ops/nn/window.h"
#include "ops/onnx/extents.h"

namespace parton::onnx {

/// For Definition::attributes: all that convolution_attrs() honours.
inline constexpr const char* convolution_attributes =
    "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID pads strides dilations kernel_shape group";

/// The attributes of core.convolution, for an image and filters of these shapes.
Options convolution_attrs(const Call& call, const Shape& x, const Shape& filters);
Options convolution_attrs(const ops::Sliding& sliding, Index groups);

/// The window of `filters`, with which 'kernel_shape' must agree.
Shape window_of(const Call& call, const Shape& filters);

/// Reads 'strides', 'dilations' and 'pads', for a `window` over an image of shape `x`.
ops::Sliding stated_sliding(const Call& call, const Shape& x, const Shape& window);
/// The same with the padding that 'auto_pad' asks for.
ops::Sliding sliding_of(const Call& call, const Shape& x, const Shape& window);

/// Whether 'auto_pad' is one of the two that keep an image's size.
bool pads_to_same(const Call& call);

/// The same windows over an image that has been padded already, and the shape of that image.
ops::Sliding without_padding(ops::Sliding sliding);
Shape padded_shape(Shape image, const ops::Sliding& sliding);

/// `y` plus an element of `bias` for each channel, unless that is undefined.
Tensor with_channel_bias(const Tensor& y, const Tensor& bias);

}  // namespace parton::onnx
