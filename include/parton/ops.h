// Typed functions for the operators. Each is invoke() with the MXNet operator of the same meaning,
// so each works eagerly and inside a hybridized forward. Negative axes count from the end.
// Inputs that do not fit are an Error that names the operator and their shapes. A forward that
// calls Tensor::shape() is traced again for each new shape; a function marked "shape-agnostic"
// avoids that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <parton/tensor.h>

namespace parton {

// ---- Creation -----------------------------------------------------------------------------

/// On the default device. The shape is taken literally: an extent of 0 gives an empty tensor.
PARTON_API Tensor zeros(const Shape& shape, DType dtype = DType::float32);
PARTON_API Tensor ones(const Shape& shape, DType dtype = DType::float32);
PARTON_API Tensor full(const Shape& shape, double value, DType dtype = DType::float32);
/// In the shape and type of `x`. Shape-agnostic. No gradient passes to `x`.
PARTON_API Tensor zeros_like(const Tensor& x);
PARTON_API Tensor ones_like(const Tensor& x);
/// From `start` up to, but without, `stop`. Consecutive whole numbers are never rounded: here and
/// wherever results are indices, a type that cannot hold them all is replaced by a wider one.
PARTON_API Tensor arange(double start, double stop, double step = 1, DType dtype = DType::float32);
/// 0, 1, 2... up to the extent of an axis of `x`, in the type of `x`. Shape-agnostic.
PARTON_API Tensor arange_like(const Tensor& x, int axis);
/// Ones on the diagonal of a square matrix.
PARTON_API Tensor eye(std::int64_t size, DType dtype = DType::float32);
/// Floats narrow to the nearest value, and become integers by dropping their fractions.
PARTON_API Tensor cast(const Tensor& x, DType dtype);

// ---- Arithmetic: two tensors broadcast as in NumPy, and must have one type ------------------

/// Integers wrap on overflow, and their quotients are truncated; dividing them by 0 throws.
PARTON_API Tensor operator+(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator-(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator*(const Tensor& a, const Tensor& b);
PARTON_API Tensor operator/(const Tensor& a, const Tensor& b);
/// The result has the tensor's type. With integers, a scalar that has a fraction is an error.
PARTON_API Tensor operator+(const Tensor& a, double b);
PARTON_API Tensor operator-(const Tensor& a, double b);
PARTON_API Tensor operator*(const Tensor& a, double b);
PARTON_API Tensor operator/(const Tensor& a, double b);
PARTON_API Tensor operator+(double a, const Tensor& b);
PARTON_API Tensor operator-(double a, const Tensor& b);
PARTON_API Tensor operator*(double a, const Tensor& b);
PARTON_API Tensor operator/(double a, const Tensor& b);
PARTON_API Tensor operator-(const Tensor& x);

/// These rebind `a`; other handles keep the old value.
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

/// A negative base with a fractional exponent gives NaN.
PARTON_API Tensor pow(const Tensor& base, const Tensor& exponent);
PARTON_API Tensor pow(const Tensor& base, double exponent);
/// Element by element. A NaN on either side is the result, and a tie sends the gradient to `a`.
PARTON_API Tensor maximum(const Tensor& a, const Tensor& b);
PARTON_API Tensor maximum(const Tensor& a, double b);
PARTON_API Tensor minimum(const Tensor& a, const Tensor& b);
PARTON_API Tensor minimum(const Tensor& a, double b);
/// The remainder has the sign of `b`, as in Python, and is 0 where `b` is.
PARTON_API Tensor mod(const Tensor& a, const Tensor& b);
PARTON_API Tensor mod(const Tensor& a, double b);
/// The sum of one or more tensors of one shape: it does not broadcast.
PARTON_API Tensor add_n(const Tensors& terms);

// ---- Comparisons give 1 or 0, in the type of their inputs -----------------------------------

/// They broadcast, and pass no gradient. Only not_equal() is true of NaN.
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
/// Whatever is not 0 counts as true.
PARTON_API Tensor logical_and(const Tensor& a, const Tensor& b);
PARTON_API Tensor logical_or(const Tensor& a, const Tensor& b);
PARTON_API Tensor logical_not(const Tensor& x);
/// `a` where `condition` is not 0, and `b` elsewhere. The three have one shape, or the condition
/// has one entry for each row.
PARTON_API Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

// ---- Functions of one element ---------------------------------------------------------------

/// These take integers too. Only abs() and square() pass a gradient.
PARTON_API Tensor abs(const Tensor& x);
PARTON_API Tensor sign(const Tensor& x);
PARTON_API Tensor floor(const Tensor& x);
PARTON_API Tensor ceil(const Tensor& x);
/// Halves go away from zero.
PARTON_API Tensor round(const Tensor& x);
PARTON_API Tensor trunc(const Tensor& x);
PARTON_API Tensor square(const Tensor& x);
/// The rest of this section needs a floating type, except relu() and clip(). Outside its domain, a
/// function gives NaN or an infinity and does not throw.
PARTON_API Tensor sqrt(const Tensor& x);
PARTON_API Tensor rsqrt(const Tensor& x);
PARTON_API Tensor reciprocal(const Tensor& x);
PARTON_API Tensor exp(const Tensor& x);
PARTON_API Tensor log(const Tensor& x);
/// exp(x) - 1 and log(1 + x), accurate near 0.
PARTON_API Tensor expm1(const Tensor& x);
PARTON_API Tensor log1p(const Tensor& x);
/// In radians.
PARTON_API Tensor sin(const Tensor& x);
PARTON_API Tensor cos(const Tensor& x);
/// Smooth steps: sigmoid() rises from 0 to 1, and the others from -1 to 1.
PARTON_API Tensor erf(const Tensor& x);
PARTON_API Tensor tanh(const Tensor& x);
PARTON_API Tensor sigmoid(const Tensor& x);
PARTON_API Tensor softsign(const Tensor& x);
/// NaN stays NaN, and the gradient at 0 is 0.
PARTON_API Tensor relu(const Tensor& x);
/// The exact form, with erf, and not its approximation with tanh.
PARTON_API Tensor gelu(const Tensor& x);
/// `slope` multiplies the negative elements.
PARTON_API Tensor leaky_relu(const Tensor& x, double slope = 0.25);
/// The bounds have a float's precision. The gradient passes between them, and at them.
PARTON_API Tensor clip(const Tensor& x, double low, double high);
/// By name: "relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish", "silu",
/// "gelu", or "gelu_tanh" for its approximation.
PARTON_API Tensor activation(const Tensor& x, const std::string& name);

// ---- Reductions: with no axes, over all of them, to shape (1) as in MXNet -------------------

/// They accumulate in 64 bits. `keepdims` leaves each reduced axis with extent 1.
PARTON_API Tensor sum(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor mean(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor prod(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
/// They throw for an empty axis. Each element that ties for the extreme gets the whole gradient.
PARTON_API Tensor max(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
PARTON_API Tensor min(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
/// The square root of the sum of squares.
PARTON_API Tensor norm(const Tensor& x, const Shape& axes = {}, bool keepdims = false);
/// Running sums along an axis. Shape-agnostic unless `axis` is negative.
PARTON_API Tensor cumsum(const Tensor& x, int axis);
/// The first position of the extreme, or of a NaN. It is in the input's type if that holds every
/// position, and otherwise in the first of float32 and float64, or int32 and int64, that does.
PARTON_API Tensor argmax(const Tensor& x, int axis, bool keepdims = false);
PARTON_API Tensor argmin(const Tensor& x, int axis, bool keepdims = false);

// ---- Ordering: equal elements keep their order, and NaN is the largest ----------------------

/// Sorts along `axis`. Gradients follow the elements.
PARTON_API Tensor sort(const Tensor& x, int axis = -1, bool ascending = true);
/// The indices that would sort `x`, as int64.
PARTON_API Tensor argsort(const Tensor& x, int axis = -1, bool ascending = true);
/// Both have the input's shape, with `k` as the extent of the axis.
struct TopK {
  Tensor values;
  Tensor indices;  ///< As int64.
};
/// The `k` largest elements along an axis, the largest first. Throws if the axis is shorter than
/// `k`.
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
/// two, and -4 splits one into the next two entries. The codes are shape-agnostic.
PARTON_API Tensor reshape(const Tensor& x, const Shape& shape);
/// To the shape of `like`. Shape-agnostic.
PARTON_API Tensor reshape_like(const Tensor& x, const Tensor& like);
/// The extents as an int64 vector. Shape-agnostic. Integer arithmetic on them is done when a graph
/// is planned, and never runs in a call.
PARTON_API Tensor shape_array(const Tensor& x);
/// To the extents in a vector of integers, of which one may be -1. In a hybridized forward they
/// must follow from shape_array() and literals.
PARTON_API Tensor reshape_to(const Tensor& x, const Tensor& extents);
/// Merges all axes but the first.
PARTON_API Tensor flatten(const Tensor& x);
/// Adds an axis of extent 1, whose position `axis` is counted in the result.
PARTON_API Tensor expand_dims(const Tensor& x, int axis);
/// Removes the listed axes, which must have extent 1, or else all that have. One axis always stays.
PARTON_API Tensor squeeze(const Tensor& x, const std::optional<Shape>& axes = {});
/// With no axes, reverses them.
PARTON_API Tensor transpose(const Tensor& x, const Shape& axes = {});
/// A transpose() of two axes, which needs no knowledge of the rank.
PARTON_API Tensor swapaxes(const Tensor& x, int first, int second);
/// `shape` must have the input's rank. An extent of 0 keeps the input's.
PARTON_API Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// From `begin` up to `end`, or to the end of the axis. Unlike slice(), it throws for a bound
/// outside the axis.
PARTON_API Tensor slice_axis(const Tensor& x, int axis, int begin, std::optional<int> end = {});
/// One axis of a Python slice.
struct SliceRange {
  std::optional<std::int64_t> begin{};
  std::optional<std::int64_t> end{};
  std::int64_t step = 1;
};
/// A range for each leading axis: x[:, 1:, ::-1] is slice(x, {{}, {1}, {.step = -1}}).
PARTON_API Tensor slice(const Tensor& x, const std::vector<SliceRange>& ranges);
/// Cuts the listed axes, or all, to the extents of `like`. Shape-agnostic.
PARTON_API Tensor slice_like(const Tensor& x, const Tensor& like, const Shape& axes = {});
/// Stretches the axes of extent 1 to the shape of `like`, which must have the same rank.
PARTON_API Tensor broadcast_like(const Tensor& x, const Tensor& like);
/// Reverses the listed axes. Shape-agnostic unless an axis is negative.
PARTON_API Tensor flip(const Tensor& x, const Shape& axes);
/// Repeats the whole tensor along its last axes: 1 2 1 2.
PARTON_API Tensor tile(const Tensor& x, const Shape& times);
/// Repeats each element along an axis: 1 1 2 2.
PARTON_API Tensor repeat(const Tensor& x, int times, int axis);
/// Moves the channels of NCHW images into squares of `block` pixels a side, and back.
PARTON_API Tensor depth_to_space(const Tensor& x, int block);
PARTON_API Tensor space_to_depth(const Tensor& x, int block);
/// The parts must have one type, and be equal in all other axes. The default axis is MXNet's.
PARTON_API Tensor concat(const Tensors& parts, int axis = 1);
/// Joins parts of one shape and type along a new axis.
PARTON_API Tensor stack(const Tensors& parts, int axis = 0);
/// Into `parts` equal parts, which keep the axis. Throws unless its extent divides by that.
PARTON_API Tensors split(const Tensor& x, int parts, int axis = 1);
/// The same as x.detach().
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

/// Which operands a product reads transposed. No copy is made.
struct TransposeOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};
/// Contracts the last axis of `a` with the first of `b`, or the opposite end of one that is
/// transposed. Two vectors give shape (1).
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

/// Each tuple has an entry for every spatial axis, of which there are one to three, or none for its
/// default.
struct ConvolutionOptions {
  Shape stride{};           ///< By default 1.
  Shape pad{};              ///< Zeros on both sides; by default none.
  Shape dilate{};           ///< The distance between taps; by default 1.
  std::int64_t groups = 1;  ///< It must divide both the channels and the filters.
  Shape adj{};  ///< For deconvolution() alone: more output at each axis's end, less than a stride.
};
/// `weight` is filters x channels / groups x kernel; its second extent may be deferred.
PARTON_API Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                              const ConvolutionOptions& options = {});
/// `weight` is channels x filters / groups x kernel; its first extent may be deferred.
PARTON_API Tensor deconvolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                const ConvolutionOptions& options = {});

/// Each tuple has an entry for every spatial axis, or none for its default.
struct PoolingOptions {
  std::string type = "max";       ///< Or "avg" or "sum".
  Shape stride{};                 ///< By default 1, and not the kernel's size.
  Shape pad{};                    ///< On both sides; by default none.
  bool ceil_mode = false;         ///< Whether a last window may reach past the padding.
  bool count_include_pad = true;  ///< Whether padding counts in an average's divisor.
};
/// `x` is batch x channels x one to three axes, and `kernel` has the window's extent on each. The
/// maximum of a window with a NaN is NaN.
PARTON_API Tensor pooling(const Tensor& x, const Shape& kernel, const PoolingOptions& options = {});
/// Over all spatial axes, each of which stays with extent 1. `type` is "max", "avg" or "sum".
PARTON_API Tensor global_pooling(const Tensor& x, const std::string& type);

/// The defaults are those of Gluon's layer, and not those of the operator.
struct BatchNormAttrs {
  int axis = 1;                   ///< That of the channels.
  double epsilon = 1e-5;          ///< Added to the variance.
  double momentum = 0.9;          ///< The share of a moving statistic that an update keeps.
  bool fix_gamma = false;         ///< Whether `gamma` counts as 1, whatever it holds.
  bool use_global_stats = false;  ///< Whether training uses the moving statistics too.
};
/// The last four tensors have an entry for each channel. In training it uses the batch's
/// statistics, and updates `mean` and `variance` if they came from Parameter::data().
PARTON_API Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta,
                             const Tensor& mean, const Tensor& variance,
                             const BatchNormAttrs& attrs = {});
/// Brings each vector along `axis` to mean 0 and variance 1, then scales and shifts it. `gamma` and
/// `beta` are as long as that axis.
PARTON_API Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta,
                             int axis = -1, double epsilon = 1e-5);
/// Divides each vector along the last axis by its root mean square, and multiplies it by `gamma`.
PARTON_API Tensor rms_norm(const Tensor& x, const Tensor& gamma, double epsilon = 1e-6);
/// Divides by the norm of each sample ("instance"), of each position's channels ("channel"), or of
/// each channel's positions ("spatial").
PARTON_API Tensor l2_normalization(const Tensor& x, const std::string& mode = "instance");
/// Both subtract the maximum along `axis` first, so large inputs do not overflow.
PARTON_API Tensor softmax(const Tensor& x, int axis = -1);
PARTON_API Tensor log_softmax(const Tensor& x, int axis = -1);
/// In training, zeroes a share `rate` of the elements and scales up the others. The mask is shared
/// (broadcast) along `axes`.
PARTON_API Tensor dropout(const Tensor& x, double rate, const Shape& axes = {});
/// The rows of `weight` at `indices`, which are clipped to its range.
PARTON_API Tensor embedding(const Tensor& indices, const Tensor& weight);

}  // namespace parton
