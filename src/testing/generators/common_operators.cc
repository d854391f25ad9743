// Generators for the common operators of MXNet.
#include <cmath>

#include "testing/generators/generators.h"

namespace parton::testing {
namespace {

Terms unary(CaseBuilder& b, Op op, const Term& x) { return b.apply_all(op, {x}); }

Terms with_scalar(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x},
                     {{"scalar", op == "_power_scalar" ? b.pick({2.0, 0.5, -1.5})
                                                       : b.pick({0.5, -0.25, 1.5, 3.0})}});
}

Terms binary(CaseBuilder& b, Op op, const Term& x) {
  Shape shape = x.shape();
  if (op.starts_with("broadcast")) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (b.chance(35)) shape[axis] = 1;
    }
    if (b.chance(30)) shape = shape.slice(shape.rank() - 1);
  }
  if (op.ends_with("div")) return b.apply_all(op, {x, b.weight(shape, 0.5, 2)});
  const Term other = b.operand(shape);
  return b.chance(50) ? b.apply_all(op, {x, other}) : b.apply_all(op, {other, x});
}

Terms add_n(CaseBuilder& b, Op op, const Term& x) {
  Terms terms{x};
  for (int more = b.pick({1, 2, 3, 20}); more > 0; --more) terms.push_back(b.operand(x.shape()));
  return b.apply_all(op, terms, {{"num_args", terms.size()}});
}

Terms activation(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(
      op, {x},
      {{"act_type", b.pick({"relu", "relu", "relu", "sigmoid", "tanh", "softrelu", "softsign"})}});
}

Terms leaky_relu(CaseBuilder& b, Op op, const Term& x) {
  const std::string type =
      b.pick({"leaky", "prelu", "gelu", "leaky", "prelu", "gelu", "elu", "selu"});
  Terms inputs{x};
  if (type == "prelu") {
    inputs.push_back(
        b.weight({b.chance(20) ? 1 : x.shape()[x.shape().rank() > 1 ? 1 : 0]}, -0.5, 1.5));
  }
  return b.apply_all(op, inputs, {{"act_type", type}, {"slope", b.pick({0.1, 1.5})}});
}

Terms clip(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x}, {{"a_min", b.pick({-0.5, 0.0})}, {"a_max", b.pick({0.25, 6.0})}});
}

// A weight that keeps the output's scale, and perhaps a bias.
Terms layer(CaseBuilder& b, Op op, const Term& x, const Shape& weight, std::int64_t outputs,
            Options attrs) {
  const std::int64_t fan_in = weight.num_elements() / outputs;
  const double scale = std::sqrt(3.0 / static_cast<double>(fan_in));
  Terms inputs{x, b.weight(weight, -scale, scale)};
  if (b.chance(60)) inputs.push_back(b.weight({outputs}, -0.5, 0.5));
  attrs.set("no_bias", inputs.size() == 2);
  return b.apply_all(op, inputs, attrs);
}

Terms dense(CaseBuilder& b, Op op, const Term& x) {
  const bool flatten = b.chance(50);
  const std::int64_t units = b.shape(1)[0];
  return layer(b, op, x, {units, flatten ? x.shape().slice(1).num_elements() : x.shape()[-1]},
               units, {{"num_hidden", units}, {"flatten", flatten}});
}

Terms convolution(CaseBuilder& b, Op op, const Term& x) {
  const int rank = x.shape().rank() - 2;
  const std::int64_t channels = x.shape()[1];
  const std::int64_t groups = b.chance(20) ? channels : channels % 2 == 0 && b.chance(15) ? 2 : 1;
  const std::int64_t filters = groups == channels && groups > 1 ? groups * b.pick({1, 1, 1, 2})
                               : b.chance(30)                   ? channels
                                                                : groups * b.shape(1)[0];
  const std::int64_t usual = b.pick({0, 0, 1, 3, 3});  // 0 for anything.
  Shape kernel = Shape::filled(rank, usual);
  Shape stride = Shape::filled(rank, 1);
  Shape dilate = Shape::filled(rank, 1);
  Shape pad = Shape::filled(rank, usual / 2);
  for (int axis = 0; axis < rank && usual == 0; ++axis) {
    kernel[axis] = b.integer(1, 5);
    stride[axis] = b.integer(1, 3);
    dilate[axis] = b.pick({1, 1, 2});
    pad[axis] = b.integer(0, 3);
  }
  Shape weight =
      op == "Convolution" ? Shape{filters, channels / groups} : Shape{channels, filters / groups};
  for (const std::int64_t extent : kernel) weight.push_back(extent);
  return layer(b, op, x, weight, filters,
               {{"kernel", kernel},
                {"stride", stride},
                {"dilate", dilate},
                {"pad", pad},
                {"num_filter", filters},
                {"num_group", groups}});
}

Terms pooling(CaseBuilder& b, Op op, const Term& x) {
  Shape kernel;
  Shape stride;
  Shape pad;
  for (int axis = 2; axis < x.shape().rank(); ++axis) {
    kernel.push_back(b.integer(1, 4));
    pad.push_back(b.integer(0, (kernel[-1] - 1) / 2));
    stride.push_back(b.integer(1, kernel[-1] - pad[-1]));  // So that no window is all padding.
  }
  return b.apply_all(op, {x},
                     {{"kernel", kernel},
                      {"stride", stride},
                      {"pad", pad},
                      {"pool_type", b.pick({"max", "max", "avg", "avg", "sum"})},
                      {"pooling_convention", b.pick({"valid", "full"})},
                      {"count_include_pad", b.chance(50)},
                      {"global_pool", b.chance(15)}});
}

Terms batch_norm(CaseBuilder& b, Op op, const Term& x) {
  const int axis = b.chance(75) ? 1 : b.axis_of(x.shape());
  const Shape channels{x.shape()[axis]};
  const Terms inputs{x, b.weight(channels, -1.5, 1.5), b.weight(channels, -0.5, 0.5),
                     b.weight(channels, -0.5, 0.5), b.weight(channels, 0.5, 1.5)};
  return b.apply_all(op, inputs,
                     {{"axis", axis}, {"fix_gamma", b.chance(30)}, {"eps", b.pick({1e-5, 1e-1})}});
}

Terms layer_norm(CaseBuilder& b, Op op, const Term& x) {
  const int axis = b.chance(50) ? -1 : b.axis_of(x.shape());
  const Shape size{x.shape()[axis]};
  // A large epsilon, since a line of nearly equal values would amplify rounding.
  return b.apply_all(op, {x, b.weight(size, 0.5, 1.5), b.weight(size, -0.5, 0.5)},
                     {{"axis", axis}, {"eps", 0.05}});
}

Terms along_axis(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x}, {{"axis", b.axis_of(x.shape())}});
}

Terms softmax_activation(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x}, {{"mode", b.pick({"instance", "channel"})}});
}

Terms product(CaseBuilder& b, Op op, const Term& x) {
  const bool transpose_a = b.chance(30);
  const bool transpose_b = b.chance(50);
  Shape shape = x.shape();
  shape[transpose_b ? -1 : -2] = x.shape()[transpose_a ? -2 : -1];
  shape[transpose_b ? -2 : -1] =
      b.chance(40) ? x.shape()[transpose_a ? -1 : -2] : b.pick({1, 5, 16, 37, 150});
  return b.apply_all(op, {x, b.operand(shape)},
                     {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

Terms reshape(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x},
                     {{"shape", b.pick<Shape>({{-1},
                                               {0, -1},
                                               {0, 0, -1},
                                               {-3, -2},
                                               {0, -4, 2, -1, -2},
                                               {0, -3, -2},
                                               {0, -1, 1, 1},
                                               {-1, 4}})}});
}

Terms transpose(CaseBuilder& b, Op op, const Term& x) {
  const Shape axes = b.permutation(x.shape().rank());
  if (op == "SwapAxis") return b.apply_all(op, {x}, {{"dim1", axes[0]}, {"dim2", axes[1]}});
  return b.apply_all(op, {x}, {{"axes", b.chance(15) ? Shape() : axes}});
}

Terms slice(CaseBuilder& b, Op op, const Term& x) {
  const int axis = b.axis_of(x.shape());
  const std::int64_t begin = b.integer(0, x.shape()[axis] / 2);
  return b.apply_all(op, {x},
                     {{"axis", axis},
                      {"begin", b.chance(30) ? begin - x.shape()[axis] : begin},
                      {"end", b.integer(begin + 1, x.shape()[axis])}});
}

Terms split(CaseBuilder& b, Op op, const Term& x) {
  const int axis = b.axis_of(x.shape());
  const int parts = b.pick({2, 3, 4});
  return b.apply_all(op, {x},
                     {{"axis", axis},
                      {"num_outputs", parts},
                      {"squeeze_axis", x.shape()[axis] == parts && b.chance(50)}});
}

Terms concat(CaseBuilder& b, Op op, const Term& x) {
  const int axis = x.shape().rank() > 1 && b.chance(60) ? 1 : b.axis_of(x.shape());
  Terms parts{x};
  for (int more = b.pick({1, 1, 2}); more > 0; --more) {
    Shape shape = x.shape();
    if (b.chance(30)) shape[axis] = b.integer(1, 5);
    const Term part = b.operand(shape);
    parts.insert(b.chance(50) ? parts.begin() : parts.end(), part);
  }
  return b.apply_all(op, parts, {{"dim", axis}, {"num_args", parts.size()}});
}

std::vector<NodeGenerator> all_generators() {
  std::vector<NodeGenerator> all{{"Convolution", convolution, 3, 4, false, 22},
                                 {"Deconvolution", convolution, 4, 4},
                                 {"FullyConnected", dense, 1, 4, false, 6},
                                 {"Pooling", pooling, 3, 4, false, 6},
                                 {"BatchNorm", batch_norm, 2, 4, false, 12},
                                 {"LayerNorm", layer_norm},
                                 {"Activation", activation, 1, 4, false, 10},
                                 {"LeakyReLU", leaky_relu, 1, 4, false, 4},
                                 {"clip", clip, 1, 4, false, 2},
                                 {"elemwise_add", binary, 1, 4, false, 10},
                                 {"add_n", add_n},
                                 {"SoftmaxActivation", softmax_activation, 2},
                                 {"dot", product, 2, 2},
                                 {"batch_dot", product, 3, 4, false, 3},
                                 {"Reshape", reshape, 1, 4, false, 3},
                                 {"transpose", transpose, 1, 4, false, 3},
                                 {"SwapAxis", transpose, 2},
                                 {"slice_axis", slice, 1, 4, false, 2},
                                 {"SliceChannel", split, 1, 4, false, 3},
                                 {"Concat", concat, 1, 4, false, 6}};
  for (const char* op : {"relu", "sigmoid", "tanh", "exp", "abs", "square", "negative", "erf",
                         "sin", "Flatten", "Dropout", "_copy"}) {
    all.push_back({op, unary});
  }
  for (const char* op : {"log", "sqrt", "rsqrt", "reciprocal"}) {
    all.push_back({.op = op, .make = unary, .positive_input = true});
  }
  for (const char* op : {"_power_scalar", "_rdiv_scalar"}) {
    all.push_back({.op = op, .make = with_scalar, .positive_input = true});
  }
  for (const char* op : {"_plus_scalar", "_minus_scalar", "_rminus_scalar", "_mul_scalar",
                         "_div_scalar", "_maximum_scalar", "_minimum_scalar"}) {
    all.push_back({op, with_scalar});
  }
  for (const char* op :
       {"elemwise_sub", "elemwise_mul", "elemwise_div", "_maximum", "broadcast_add",
        "broadcast_sub", "broadcast_mul", "broadcast_div", "broadcast_minimum"}) {
    all.push_back({op, binary});
  }
  for (const char* op : {"softmax", "log_softmax", "expand_dims", "sum", "mean", "max"}) {
    all.push_back({op, along_axis});
  }
  return all;
}

}  // namespace

const std::vector<NodeGenerator>& generators() {
  static const std::vector<NodeGenerator> all = all_generators();
  return all;
}

}  // namespace parton::testing
