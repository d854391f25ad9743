// Typed functions for the operators. Each is invoke() with the MXNet operator of the same meaning,
// so each works eagerly and inside a hybridized forward. Negative axes count from the end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <parton/tensor.h>

namespace parton {

// ---- Creation -----------------------------------------------------------------------------

PARTON_API Tensor zeros(const Shape& shape, DType dtype = DType::float32);
PARTON_API Tensor ones(const Shape& shape, DType dtype = DType::float32);
PARTON_API Tensor full(const Shape& shape, double value, DType dtype = DType::float32);
PARTON_API Tensor zeros_like(const Tensor& x);
PARTON_API Tensor ones_like(const Tensor& x);
/// From `start` up to, but without, `stop`.
PARTON_API Tensor arange(double start, double stop, double step = 1, DType dtype = DType::float32);
/// 0, 1, 2... for as long as an axis of `x` is, in its type, without tripping a guard.
PARTON_API Tensor arange_like(const Tensor& x, int axis);
/// Ones on the diagonal of a square matrix.
PARTON_API Tensor eye(std::int64_t size, DType dtype = DType::float32);
PARTON_API Tensor cast(const Tensor& x, DType dtype);

// ---- Arithmetic: two tensors broadcast as in NumPy, and must have one type ------------------

PARTON_API Tensor operator+(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator-(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator*(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator/(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator+(const Tensor& a, double b);
PARTON_API Tensor operator-(const Tensor& a, double b);
PARTON_API Tensor operator*(const Tensor& a, double b);
PARTON_API Tensor operator/(const Tensor& a, double b);
PARTON_API Tensor operator+(double a, const Tensor& b);
PARTON_API Tensor operator-(double a, const Tensor& b);
PARTON_API Tensor operator*(double a, const Tensor& b);
PARTON_API Tensor operator/(double a, const Tensor& b);
PARTON_API Tensor operator-(const Tensor& x);

// These rebind `a`; other handles keep the old value.
template <class Operand>
Tensor& operator+=(Tensor& a, const Operand& b) {
  return a = a + b;
}
template <class Operand>
Tensor& operator-=(Tensor& a, const Operand& b) {
  return a = a - b;
}
template <class Operand>
Tensor& operator*=(Tensor& a, const Operand& b) {
  return a = a * b;
}
template <class Operand>
Tensor& operator/=(Tensor& a, const Operand& b) {
  return a = a / b;
}

PARTON_API Tensor pow(const Tensor& base, const Tensor& exponent);
PARTON_API Tensor pow(const Tensor& base, double exponent);
PARTON_API Tensor maximum(const Tensor& a, const Tensor& b);
PARTON_API Tensor maximum(const Tensor& a, double b);
PARTON_API Tensor minimum(const Tensor& a, const Tensor& b);
PARTON_API Tensor minimum(const Tensor& a, double b);
/// The remainder has the sign of `b`, as in Python, and is 0 where `b` is.
PARTON_API Tensor mod(const Tensor& a, const Tensor& b);
PARTON_API Tensor mod(const Tensor& a, double b);
PARTON_API Tensor add_n(const Tensors& terms);

// ---- Comparisons give 1 or 0, in the type of their inputs -----------------------------------

PARTON_API Tensor operator<(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator<=(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator>(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator>=(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator<(const Tensor& a, double b);
PARTON_API Tensor operator<=(const Tensor& a, double b);
PARTON_API Tensor operator>(const Tensor& a, double b);
PARTON_API Tensor operator>=(const Tensor& a, double b);
PARTON_API Tensor equal(const Tensor& a, const Tensor& b);
PARTON_API Tensor equal(const Tensor& a, double b);
PARTON_API Tensor not_equal(const Tensor& a, const Tensor& b);
PARTON_API Tensor not_equal(const Tensor& a, double b);
PARTON_API Tensor logical_and(const Tensor& a, const Tensor& b);
PARTON_API Tensor logical_or(const Tensor& a, const Tensor& b);
PARTON_API Tensor logical_not(const Tensor& x);
/// `a` where `condition` is not 0, and `b` elsewhere. The three have one shape, or the condition
/// has one entry for each row.
PARTON_API Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

// ---- Functions of one element ---------------------------------------------------------------

PARTON_API Tensor abs(const Tensor& x);
PARTON_API Tensor sign(const Tensor& x);
PARTON_API Tensor floor(const Tensor& x);
PARTON_API Tensor ceil(const Tensor& x);
/// Halves go away from zero.
PARTON_API Tensor round(const Tensor& x);
PARTON_API Tensor trunc(const Tensor& x);
PARTON_API Tensor square(const Tensor& x);
PARTON_API Tensor sqrt(const Tensor& x);
PARTON_API Tensor rsqrt(const Tensor& x);
PARTON_API Tensor reciprocal(const Tensor& x);
PARTON_API Tensor exp(const Tensor& x);
PARTON_API Tensor log(const Tensor& x);
PARTON_API Tensor expm1(const Tensor& x);
PARTON_API Tensor log1p(const Tensor& x);
PARTON_API Tensor sin(const Tensor& x);
PARTON_API Tensor cos(const Tensor& x);
PARTON_API Tensor erf(const Tensor& x);
PARTON_API Tensor tanh(const Tensor& x);
PARTON_API Tensor sigmoid(const Tensor& x);
PARTON_API Tensor softsign(const Tensor& x);
PARTON_API Tensor relu(const Tensor& x);
PARTON_API Tensor gelu(const Tensor& x);
PARTON_API Tensor leaky_relu(const Tensor& x, double slope = 0.25);
PARTON_API Tensor clip(const Tensor& x, double low, double high);
/// By name: "relu", "sigmoid", "tanh", "softrelu", "softsign" or "gelu".
PARTON_API Tensor activation(const Tensor& x, const std::string& name);

// ---- Reductions: with no axes, over all of them, to shape (1) as in MXNet -------------------

PARTON_API Tensor sum(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor mean(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor prod(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor max(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor min(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
/// The square root of the sum of squares.
PARTON_API Tensor norm(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
/// Running sums along an axis.
PARTON_API Tensor cumsum(const Tensor& x, int axis);
/// The first position of the extreme, in the input's type.
PARTON_API Tensor argmax(const Tensor& x, int axis, bool keepdims = false);
PARTON_API Tensor argmin(const Tensor& x, int axis, bool keepdims = false);

// ---- Ordering: equal elements keep their order, and NaN is the largest ----------------------

PARTON_API Tensor sort(const Tensor& x, int axis = -1, bool ascending = true);
/// The positions that would sort it, as int64.
PARTON_API Tensor argsort(const Tensor& x, int axis = -1, bool ascending = true);
struct TopK {
  Tensor values;
  Tensor indices;  ///< As int64.
};
/// The `k` largest elements along an axis, the largest first.
PARTON_API TopK topk(const Tensor& x, int k, int axis = -1);

// ---- Indexing: indices may have any type ----------------------------------------------------

/// Replaces `axis` by the axes of `indices`, which are clipped to its range.
PARTON_API Tensor take(const Tensor& x, const Tensor& indices, int axis = 0);
/// The first axis of `indices` holds coordinates on the leading axes of `x`. Negative ones count
/// from the end, and one that is out of range is an error.
PARTON_API Tensor gather_nd(const Tensor& x, const Tensor& indices);
/// The inverse of gather_nd(), into zeros of `shape`.
PARTON_API Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Shape& shape);
/// Appends an axis of `depth`. An index outside it gives zeros.
PARTON_API Tensor one_hot(const Tensor& indices, std::int64_t depth, DType dtype = DType::float32);
/// The element along `axis` that each of `indices` names; they are clipped to its range.
PARTON_API Tensor pick(const Tensor& x, const Tensor& indices, int axis = -1,
                       bool keepdims = false);

// ---- Shapes ---------------------------------------------------------------------------------

/// Knows MXNet's codes: 0 copies an extent, -1 is inferred, -2 copies all that are left, -3 merges
/// two, and -4 splits one into the next two entries. Unlike reading shape(), they trip no guard.
PARTON_API Tensor reshape(const Tensor& x, const Shape& shape);
/// To the shape of `like`, without tripping a guard.
PARTON_API Tensor reshape_like(const Tensor& x, const Tensor& like);
/// Merges all axes but the first.
PARTON_API Tensor flatten(const Tensor& x);
PARTON_API Tensor expand_dims(const Tensor& x, int axis);
/// Removes the listed axes, or all of extent 1.
PARTON_API Tensor squeeze(const Tensor& x, const std::optional<Shape>& axes = {});
/// With no axes, reverses them.
PARTON_API Tensor transpose(const Tensor& x, const Shape& axes = {});
PARTON_API Tensor swapaxes(const Tensor& x, int first, int second);
/// An extent of 0 keeps the input's.
PARTON_API Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// From `begin` up to `end`, or to the end of the axis.
PARTON_API Tensor slice_axis(const Tensor& x, int axis, int begin, std::optional<int> end = {});
/// One axis of a Python slice.
struct SliceRange {
  std::optional<std::int64_t> begin{};
  std::optional<std::int64_t> end{};
  std::int64_t step = 1;
};
/// A range for each leading axis: x[:, 1:, ::-1] is slice(x, {{}, {1}, {.step = -1}}).
PARTON_API Tensor slice(const Tensor& x, const std::vector<SliceRange>& ranges);
/// Cuts the listed axes, or all, to the extents of `like`, without tripping a guard.
PARTON_API Tensor slice_like(const Tensor& x, const Tensor& like, const Shape& axes = {});
PARTON_API Tensor broadcast_like(const Tensor& x, const Tensor& like);
PARTON_API Tensor flip(const Tensor& x, const Shape& axes);
/// Repeats the whole tensor along its last axes: 1 2 1 2.
PARTON_API Tensor tile(const Tensor& x, const Shape& times);
/// Repeats each element along an axis: 1 1 2 2.
PARTON_API Tensor repeat(const Tensor& x, int times, int axis);
/// Moves the channels of NCHW images into squares of `block` pixels a side, and back.
PARTON_API Tensor depth_to_space(const Tensor& x, int block);
PARTON_API Tensor space_to_depth(const Tensor& x, int block);
PARTON_API Tensor concat(const Tensors& parts, int axis = 1);
/// Joins along a new axis.
PARTON_API Tensor stack(const Tensors& parts, int axis = 0);
/// Into `parts` equal parts.
PARTON_API Tensors split(const Tensor& x, int parts, int axis = 1);
/// The same value, cut off from gradients.
PARTON_API Tensor stop_gradient(const Tensor& x);

// ---- Sequences: time is axis 0 or 1, the batch is the other, and each item has a length -----

/// `value` in place of the steps past each item's length.
PARTON_API Tensor sequence_mask(const Tensor& x, const Tensor& lengths, double value = 0,
                                int time_axis = 0);
/// Each item's last step.
PARTON_API Tensor sequence_last(const Tensor& x, const Tensor& lengths, int time_axis = 0);
/// Reverses each item's steps along axis 0, and leaves its padding in place.
PARTON_API Tensor sequence_reverse(const Tensor& x, const Tensor& lengths);

// ---- Networks: images are channels-first; a `bias` may be an undefined tensor ---------------

struct TransposeOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};
PARTON_API Tensor dot(const Tensor& a, const Tensor& b, TransposeOptions options = {});
/// Multiplies the matrices in the last two axes; the other axes must be equal.
PARTON_API Tensor batch_dot(const Tensor& a, const Tensor& b, TransposeOptions options = {});

/// NumPy's matmul, whose leading axes broadcast, and its einsum, such as "bik,bjk->bij".
PARTON_API Tensor matmul(const Tensor& a, const Tensor& b);
PARTON_API Tensor einsum(const std::string& subscripts, const Tensors& operands);

/// x times the transposed `weight`. With `flatten`, all axes but the first are features, and
/// otherwise only the last.
PARTON_API Tensor fully_connected(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                  bool flatten = true);

/// Each tuple has an entry for every spatial axis, or none for its default.
struct ConvolutionOptions {
  Shape stride{};
  Shape pad{};
  Shape dilate{};
  std::int64_t groups = 1;
};
/// `weight` is filters x channels / groups x kernel; its second extent may be deferred.
PARTON_API Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                              const ConvolutionOptions& options = {});
/// `weight` is channels x filters / groups x kernel; its first extent may be deferred.
PARTON_API Tensor deconvolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                const ConvolutionOptions& options = {});

struct PoolingOptions {
  std::string type = "max";  ///< Or "avg" or "sum".
  Shape stride{};
  Shape pad{};
  bool ceil_mode = false;
  bool count_include_pad = true;
};
PARTON_API Tensor pooling(const Tensor& x, const Shape& kernel, const PoolingOptions& options = {});
PARTON_API Tensor global_pooling(const Tensor& x, const std::string& type);

struct BatchNormAttrs {
  int axis = 1;
  double epsilon = 1e-5;
  double momentum = 0.9;
  bool fix_gamma = false;
  bool use_global_stats = false;
};
/// In training it uses the batch's statistics, and updates `mean` and `variance` if they came from
/// Parameter::data().
PARTON_API Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta,
                             const Tensor& mean, const Tensor& variance,
                             const BatchNormAttrs& attrs = {});
PARTON_API Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta,
                             int axis = -1, double epsilon = 1e-5);
/// `mode` is "instance", "channel" or "spatial".
PARTON_API Tensor l2_normalization(const Tensor& x, const std::string& mode = "instance");
PARTON_API Tensor softmax(const Tensor& x, int axis = -1);
PARTON_API Tensor log_softmax(const Tensor& x, int axis = -1);
/// In training, zeroes a share `rate` of the elements and scales up the others. Along `axes`, one
/// decision serves the whole axis.
PARTON_API Tensor dropout(const Tensor& x, double rate, const Shape& axes = {});
/// The rows of `weight` at `indices`, which are clipped to its range.
PARTON_API Tensor embedding(const Tensor& indices, const Tensor& weight);

}  // namespace parton
