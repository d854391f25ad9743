// What the operations of the typed graph can be. Most are a core operator with its attributes read;
// passes make the fused ones.
#pragma once

#include <cmath>
#include <string>
#include <variant>
#include <vector>

#include "kernels/attention.h"
#include "kernels/formula.h"
#include "kernels/geometry.h"
#include "program.h"

namespace parton::hpu {

inline constexpr int channel_axis = 1;

namespace op {

// ---- Sources
struct Input {
  int index;
};
struct Literal {
  Tensor elements;
};
struct Folded {
  Fold fold;
};
struct Range {};

// ---- Elementwise. Inputs are broadcast to the output's shape.
struct Map {
  Function function;
};
/// Several Maps, fused into one pass over memory, with an output for each of the formula's results.
struct Chain {
  Formula formula;
  std::string name;
};

struct Quantize {
  Quantization to;
};
/// Dynamic quantization: rounds each row to codes, whose scales and zero points are two more
/// outputs. With groups, the only output has the form of GroupedProduct::a.
struct RoundRows {
  Index group_size;
};

// ---- Movement. The first four only change a view.
struct Reshape {};
struct Transpose {
  Shape axes;
};
struct Broadcast {};
struct Slice {
  Shape begin;
  Shape step;
};
struct Concatenate {
  int axis;
};
struct Pad {
  Shape before;
  Shape between;
};
struct Gather {
  int axis;
};
struct Scatter {
  int axis;
  bool adds;
};
/// Fails the launch unless all of its one input is true. It has no output.
struct Check {
  std::string message;
};

// ---- Along axes, of float32 or int64
/// A sum may have a second input, by which the first is multiplied.
struct Reduce {
  Function function;
  Shape axes;
  bool is_mean = false;
};
struct RunningSum {
  int axis;
};
struct Argmax {
  int axis;
};
struct Argsort {
  int axis;
  bool descending;
};
/// The softmax of the first input times the second, which is one element.
struct Softmax {
  int axis;
  bool logarithm;
};
struct Moments {
  Shape axes;
  double epsilon;
};
/// Without a third input, beta, it is an RMSNorm.
struct LayerNorm {
  int axis;
  float epsilon;
};

// ---- Products and windows
struct BatchProduct {};
/// It has the inputs and outputs of the core operator, or of its gradient.
struct Attention {
  AttentionRules rules;
  bool has_mask;
  bool has_bias;
  bool has_past;
  bool is_gradient;
};

/// Each tuple has an entry for every spatial axis.
struct Windows {
  Shape extents{};
  Shape strides{};
  Shape before{};
  Shape after{};
  Shape dilations{};
  Index groups = 1;
};

/// The elementwise operations that were fused into a layer, in the order in which they apply.
/// Operands are positions among the layer's inputs, or -1.
struct Followers {
  struct ByChannel {
    Function function;
    int operand;
  };

  float share = 1;                  ///< The factor of each term, in a pooling that sums.
  std::vector<ByChannel> folded{};  ///< These go into the weights and the bias.
  int residual = -1;
  std::optional<Quantization> residual_codes{};  ///< If the residual is in 8 bits.
  float low = -INFINITY;
  float high = INFINITY;
  int slopes = -1;                      ///< Of a leaky ReLU, by channel.
  bool rounds = false;                  ///< To bfloat16.
  std::optional<Quantization> codes{};  ///< If the result is in 8 bits. Then no tail follows.
  Formula tail{};                       ///< Any other Maps. Operand 0 is the result so far.
  std::vector<int> tail_operands{};
  std::string names{};
};

/// Describes a layer whose data are 8-bit codes. Among its inputs, the weights are followed by
/// their scales, and then by the scales and zero points from RoundRows or by the levels of 4-bit
/// weights, if there are any.
struct Integers {
  Quantization data{};  ///< In a product, the scale is part of the weights' scales.
  bool has_row_scales = false;
  Index channels = 0;    ///< The length of a row of weights, before it was packed in 4 bits.
  Index group_size = 0;  ///< 0 for one scale in each row of weights.
};

/// An operation whose kernel has an epilogue: a dense layer, a convolution, a pooling and the like.
/// Its inputs are the data, then the weights or the center if it has any, and then its followers'
/// operands.
struct Layer {
  enum class Method {
    dense,
    convolution,  ///< One of the next five has yet to be chosen.
    direct,
    winograd,
    line_winograd,
    depthwise,
    col2im,
    pooling,
    scaling,  ///< (x - center) * scale by channel, as in a BatchNorm.
    dequantization,
  };
  /// How a product gets factors of bfloat16.
  enum class Bfloat16 {
    none,
    rounded,  ///< Data and weights are rounded beforehand, and stay float32.
    narrow,   ///< The data are rounded beforehand, and the packed weights have 16 bits.
    pairs,    ///< The kernel rounds both, for the processor's bfloat16 dot product.
  };

  Method method;
  Windows windows{};
  /// Whether the weights are channels x filters: a transposed convolution's, or a matrix that
  /// multiplies from the right.
  bool is_transposed = false;
  Bfloat16 bfloat16 = Bfloat16::none;
  std::optional<Integers> integers{};
  bool is_by_row = false;  ///< For a dequantization: whether its channels are the last axis.
  Index winograd_size = 0;
  WindowRow::Mode pooling = WindowRow::Mode::max;
  Followers followers{};

  /// The axis of its result that holds the channels.
  int axis(const Shape& result) const {
    return method == Method::dense || is_by_row ? result.rank() - 1 : channel_axis;
  }
};

struct FilterGradient {
  Windows windows;
};
struct PoolingGradient {
  Windows windows;
  WindowRow::Mode mode;
};

}  // namespace op

using Operation =
    std::variant<op::Input, op::Literal, op::Folded, op::Range, op::Map, op::Chain, op::Quantize,
                 op::RoundRows, op::Reshape, op::Transpose, op::Broadcast, op::Slice,
                 op::Concatenate, op::Pad, op::Gather, op::Scatter, op::Check, op::Reduce,
                 op::RunningSum, op::Argmax, op::Argsort, op::Softmax, op::Moments, op::LayerNorm,
                 op::BatchProduct, op::Attention, op::Layer, op::FilterGradient,
                 op::PoolingGradient>;

}  // namespace parton::hpu
