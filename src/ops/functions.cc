// The typed functions of <parton/ops.h> and <parton/random.h>.
#include <parton/ops.h>
#include <parton/random.h>

#include "base/error.h"
#include "ops/call.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

Tensor with_scalar(std::string_view op, const Tensor& x, double scalar) {
  return call(op, {x}, {{"scalar", scalar}});
}

Tensor reduce_along(std::string_view op, const Tensor& x, const Options::Value& axis,
                    bool keepdims) {
  return call(op, {x}, {{"axis", axis}, {"keepdims", keepdims}});
}

Tensor product(std::string_view op, const Tensor& a, const Tensor& b, TransposeOptions options) {
  return call(op, {a, b},
              {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}});
}

// A weight's shape goes into the attributes, so a trace depends on it like on any shape it reads.
Shape weight_shape(std::string_view op, const Tensor& weight, int least_rank) {
  const Shape shape = weight.shape();
  require(shape.rank() >= least_rank, "{}: the weight has shape {}, but needs {} or more axes", op,
          shape, least_rank);
  return shape;
}

Tensor call_with_bias(std::string_view op, Tensors inputs, const Tensor& bias, Options attrs) {
  attrs.set("no_bias", !bias.defined());
  if (bias.defined()) inputs.push_back(bias);
  return call(op, inputs, attrs);
}

Options filter_attrs(const Shape& weight, std::int64_t filters, const ConvolutionOptions& options) {
  return {{"kernel", weight.slice(2)}, {"num_filter", filters},    {"stride", options.stride},
          {"pad", options.pad},        {"dilate", options.dilate}, {"num_group", options.groups}};
}

}  // namespace

Tensor random::normal(const Shape& shape, double mean, double deviation) {
  return call("_random_normal", {}, {{"shape", shape}, {"loc", mean}, {"scale", deviation}});
}
Tensor random::uniform(const Shape& shape, double low, double high) {
  return call("_random_uniform", {}, {{"shape", shape}, {"low", low}, {"high", high}});
}

Tensor zeros(const Shape& shape, DType dtype) {
  return call("_zeros", {}, {{"shape", shape}, {"dtype", dtype}});
}
Tensor ones(const Shape& shape, DType dtype) {
  return call("_ones", {}, {{"shape", shape}, {"dtype", dtype}});
}
Tensor full(const Shape& shape, double value, DType dtype) {
  return call("_full", {}, {{"shape", shape}, {"value", value}, {"dtype", dtype}});
}
Tensor zeros_like(const Tensor& x) { return call("zeros_like", {x}); }
Tensor ones_like(const Tensor& x) { return call("ones_like", {x}); }
Tensor arange(double start, double stop, double step, DType dtype) {
  return call("_arange", {}, {{"start", start}, {"stop", stop}, {"step", step}, {"dtype", dtype}});
}
Tensor arange_like(const Tensor& x, int axis) {
  return call("_contrib_arange_like", {x}, {{"axis", axis}});
}
Tensor eye(std::int64_t size, DType dtype) {
  return call("_eye", {}, {{"N", size}, {"dtype", dtype}});
}
Tensor cast(const Tensor& x, DType dtype) { return call("Cast", {x}, {{"dtype", dtype}}); }

Tensor operator+(const Tensor& a, const Tensor& b) { return call("broadcast_add", {a, b}); }
Tensor operator+(const Tensor& a, double b) { return with_scalar("_plus_scalar", a, b); }
Tensor operator+(double a, const Tensor& b) { return with_scalar("_plus_scalar", b, a); }
Tensor operator-(const Tensor& a, const Tensor& b) { return call("broadcast_sub", {a, b}); }
Tensor operator-(const Tensor& a, double b) { return with_scalar("_minus_scalar", a, b); }
Tensor operator-(double a, const Tensor& b) { return with_scalar("_rminus_scalar", b, a); }
Tensor operator*(const Tensor& a, const Tensor& b) { return call("broadcast_mul", {a, b}); }
Tensor operator*(const Tensor& a, double b) { return with_scalar("_mul_scalar", a, b); }
Tensor operator*(double a, const Tensor& b) { return with_scalar("_mul_scalar", b, a); }
Tensor operator/(const Tensor& a, const Tensor& b) { return call("broadcast_div", {a, b}); }
Tensor operator/(const Tensor& a, double b) { return with_scalar("_div_scalar", a, b); }
Tensor operator/(double a, const Tensor& b) { return with_scalar("_rdiv_scalar", b, a); }
Tensor operator-(const Tensor& x) { return call("negative", {x}); }
Tensor pow(const Tensor& base, const Tensor& exponent) {
  return call("broadcast_power", {base, exponent});
}
Tensor pow(const Tensor& base, double exponent) {
  return with_scalar("_power_scalar", base, exponent);
}
Tensor maximum(const Tensor& a, const Tensor& b) { return call("broadcast_maximum", {a, b}); }
Tensor maximum(const Tensor& a, double b) { return with_scalar("_maximum_scalar", a, b); }
Tensor minimum(const Tensor& a, const Tensor& b) { return call("broadcast_minimum", {a, b}); }
Tensor minimum(const Tensor& a, double b) { return with_scalar("_minimum_scalar", a, b); }
Tensor mod(const Tensor& a, const Tensor& b) { return call("broadcast_mod", {a, b}); }
Tensor mod(const Tensor& a, double b) { return with_scalar("_mod_scalar", a, b); }
Tensor add_n(const Tensors& terms) { return call("add_n", terms, {{"num_args", terms.size()}}); }

Tensor operator<(const Tensor& a, const Tensor& b) { return call("broadcast_lesser", {a, b}); }
Tensor operator<(const Tensor& a, double b) { return with_scalar("_lesser_scalar", a, b); }
Tensor operator<=(const Tensor& a, const Tensor& b) {
  return call("broadcast_lesser_equal", {a, b});
}
Tensor operator<=(const Tensor& a, double b) { return with_scalar("_lesser_equal_scalar", a, b); }
Tensor operator>(const Tensor& a, const Tensor& b) { return call("broadcast_greater", {a, b}); }
Tensor operator>(const Tensor& a, double b) { return with_scalar("_greater_scalar", a, b); }
Tensor operator>=(const Tensor& a, const Tensor& b) {
  return call("broadcast_greater_equal", {a, b});
}
Tensor operator>=(const Tensor& a, double b) { return with_scalar("_greater_equal_scalar", a, b); }
Tensor equal(const Tensor& a, const Tensor& b) { return call("broadcast_equal", {a, b}); }
Tensor equal(const Tensor& a, double b) { return with_scalar("_equal_scalar", a, b); }
Tensor not_equal(const Tensor& a, const Tensor& b) { return call("broadcast_not_equal", {a, b}); }
Tensor not_equal(const Tensor& a, double b) { return with_scalar("_not_equal_scalar", a, b); }
Tensor logical_and(const Tensor& a, const Tensor& b) {
  return call("broadcast_logical_and", {a, b});
}
Tensor logical_or(const Tensor& a, const Tensor& b) { return call("broadcast_logical_or", {a, b}); }
Tensor logical_not(const Tensor& x) { return call("logical_not", {x}); }
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return call("where", {condition, a, b});
}

Tensor abs(const Tensor& x) { return call("abs", {x}); }
Tensor sign(const Tensor& x) { return call("sign", {x}); }
Tensor floor(const Tensor& x) { return call("floor", {x}); }
Tensor ceil(const Tensor& x) { return call("ceil", {x}); }
Tensor round(const Tensor& x) { return call("round", {x}); }
Tensor trunc(const Tensor& x) { return call("trunc", {x}); }
Tensor expm1(const Tensor& x) { return call("expm1", {x}); }
Tensor log1p(const Tensor& x) { return call("log1p", {x}); }
Tensor square(const Tensor& x) { return call("square", {x}); }
Tensor sqrt(const Tensor& x) { return call("sqrt", {x}); }
Tensor rsqrt(const Tensor& x) { return call("rsqrt", {x}); }
Tensor reciprocal(const Tensor& x) { return call("reciprocal", {x}); }
Tensor exp(const Tensor& x) { return call("exp", {x}); }
Tensor log(const Tensor& x) { return call("log", {x}); }
Tensor sin(const Tensor& x) { return call("sin", {x}); }
Tensor cos(const Tensor& x) { return call("cos", {x}); }
Tensor erf(const Tensor& x) { return call("erf", {x}); }
Tensor tanh(const Tensor& x) { return call("tanh", {x}); }
Tensor sigmoid(const Tensor& x) { return call("sigmoid", {x}); }
Tensor softsign(const Tensor& x) { return call("softsign", {x}); }
Tensor relu(const Tensor& x) { return call("relu", {x}); }
Tensor gelu(const Tensor& x) { return call("LeakyReLU", {x}, {{"act_type", "gelu"}}); }
Tensor leaky_relu(const Tensor& x, double slope) {
  return call("LeakyReLU", {x}, {{"slope", slope}});
}
Tensor clip(const Tensor& x, double low, double high) {
  return call("clip", {x}, {{"a_min", low}, {"a_max", high}});
}
Tensor activation(const Tensor& x, const std::string& name) {
  if (name == "silu") return x * sigmoid(x);
  // MXNet 1.9's LeakyReLU lacks it, so exports need it spelled out. (1 + tanh(z)) / 2 is
  // sigmoid(2z).
  if (name == "gelu_tanh") return x * sigmoid((square(x) * 0.044715 + 1) * x * 1.5957691216057308);
  return name == "gelu" ? gelu(x) : call("Activation", {x}, {{"act_type", name}});
}

Tensor sum(const Tensor& x, const Shape& axes, bool keepdims) {
  return reduce_along("sum", x, axes, keepdims);
}
Tensor mean(const Tensor& x, const Shape& axes, bool keepdims) {
  return reduce_along("mean", x, axes, keepdims);
}
Tensor prod(const Tensor& x, const Shape& axes, bool keepdims) {
  return reduce_along("prod", x, axes, keepdims);
}
Tensor max(const Tensor& x, const Shape& axes, bool keepdims) {
  return reduce_along("max", x, axes, keepdims);
}
Tensor min(const Tensor& x, const Shape& axes, bool keepdims) {
  return reduce_along("min", x, axes, keepdims);
}
Tensor norm(const Tensor& x, const Shape& axes, bool keepdims) {
  return reduce_along("norm", x, axes, keepdims);
}
// MXNet takes no negative axis here, so one is resolved, at the cost of a guard.
Tensor cumsum(const Tensor& x, int axis) {
  return call("_np_cumsum", {x}, {{"axis", axis < 0 ? x.shape().index_of(axis) : axis}});
}
Tensor argmax(const Tensor& x, int axis, bool keepdims) {
  return reduce_along("argmax", x, axis, keepdims);
}
Tensor argmin(const Tensor& x, int axis, bool keepdims) {
  return reduce_along("argmin", x, axis, keepdims);
}

Tensor dot(const Tensor& a, const Tensor& b, TransposeOptions options) {
  return product("dot", a, b, options);
}
Tensor batch_dot(const Tensor& a, const Tensor& b, TransposeOptions options) {
  return product("batch_dot", a, b, options);
}

Tensor matmul(const Tensor& a, const Tensor& b) { return call("_npi_matmul", {a, b}); }
Tensor einsum(const std::string& subscripts, const Tensors& operands) {
  return call("_npi_einsum", operands, {{"subscripts", subscripts}, {"num_args", operands.size()}});
}

Tensor fully_connected(const Tensor& x, const Tensor& weight, const Tensor& bias, bool flatten) {
  return call_with_bias(
      "FullyConnected", {x, weight}, bias,
      {{"num_hidden", weight_shape("fully_connected", weight, 2)[0]}, {"flatten", flatten}});
}

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const ConvolutionOptions& options) {
  const Shape shape = weight_shape("convolution", weight, 3);
  require(options.adj.rank() == 0, "convolution: adj is {}, but only deconvolution takes it",
          options.adj);
  return call_with_bias("Convolution", {x, weight}, bias, filter_attrs(shape, shape[0], options));
}

Tensor deconvolution(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const ConvolutionOptions& options) {
  const Shape shape = weight_shape("deconvolution", weight, 3);
  Options attrs = filter_attrs(shape, shape[1] * options.groups, options);
  if (options.adj.rank() > 0) attrs.set("adj", options.adj);
  return call_with_bias("Deconvolution", {x, weight}, bias, attrs);
}

Tensor pooling(const Tensor& x, const Shape& kernel, const PoolingOptions& options) {
  return call("Pooling", {x},
              {{"kernel", kernel},
               {"pool_type", options.type},
               {"stride", options.stride},
               {"pad", options.pad},
               {"pooling_convention", options.ceil_mode ? "full" : "valid"},
               {"count_include_pad", options.count_include_pad}});
}

Tensor global_pooling(const Tensor& x, const std::string& type) {
  return call("Pooling", {x}, {{"global_pool", true}, {"pool_type", type}});
}

Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, const BatchNormAttrs& attrs) {
  return call("BatchNorm", {x, gamma, beta, mean, variance},
              {{"axis", attrs.axis},
               {"eps", attrs.epsilon},
               {"momentum", attrs.momentum},
               {"fix_gamma", attrs.fix_gamma},
               {"use_global_stats", attrs.use_global_stats}});
}

Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, int axis,
                  double epsilon) {
  return call("LayerNorm", {x, gamma, beta}, {{"axis", axis}, {"eps", epsilon}});
}

Tensor rms_norm(const Tensor& x, const Tensor& gamma, double epsilon) {
  const TensorSpec spec = spec_of(x);
  const TensorSpec wanted{{spec.shape[-1]}, spec.dtype};
  require(has_guessed_shape(x) || spec_of(gamma) == wanted,
          "rms_norm: gamma is {}, but an input of {} calls for {}", spec_of(gamma), spec, wanted);
  const Tensor wide = as_dtype(x, widened(spec.dtype));  // Squares overflow float16.
  const Tensor normal = wide * rsqrt(mean(square(wide), {-1}, true) + epsilon);
  return as_dtype(normal * as_dtype(gamma, wide.dtype()), spec.dtype);
}

Tensor l2_normalization(const Tensor& x, const std::string& mode) {
  return call("L2Normalization", {x}, {{"mode", mode}});
}
Tensor softmax(const Tensor& x, int axis) { return call("softmax", {x}, {{"axis", axis}}); }
Tensor log_softmax(const Tensor& x, int axis) { return call("log_softmax", {x}, {{"axis", axis}}); }
Tensor dropout(const Tensor& x, double rate, const Shape& axes) {
  return call("Dropout", {x}, {{"p", rate}, {"axes", axes}});
}

Tensor embedding(const Tensor& indices, const Tensor& weight) {
  const Shape shape = weight_shape("embedding", weight, 2);
  return call("Embedding", {indices, weight},
              {{"input_dim", shape[0]}, {"output_dim", shape[1]}, {"dtype", weight.dtype()}});
}

}  // namespace parton
