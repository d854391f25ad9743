#include <parton/nn/basic.h>
#include <parton/ops.h>

#include "base/error.h"
#include "gluon/nn/arguments.h"
#include "gluon/nn/diagnosis.h"
#include "ops/call.h"
#include "ops/checks.h"

namespace parton::nn {
namespace {

void require_dense_shape(const Shape& x, std::int64_t in_units, bool flatten) {
  if (!flatten) return require_extent(x, -1, in_units, "features");
  if (x.rank() <= 2) {
    if (x.rank() == 1 && (in_units < 0 || in_units == 1)) return;
    return require_shape("the input", x, {{"batch"}, {"features", in_units}}, size_is_fixed);
  }
  const std::int64_t features = x.slice(1).num_elements();
  require(in_units < 0 || features == in_units,
          "the shape of the input is {}, which flattens to {} features for each sample, but the "
          "layer takes {}; {}",
          x, features, in_units,
          x.num_elements() == in_units
              ? "for a single sample, add the batch axis with expand_dims(x, 0)"
          : x[-1] == in_units ? "to apply it to the last axis alone, set flatten = false"
                              : size_is_fixed);
}

// Applies an activation function, and explains its refusal of integers.
Tensor activated(const Tensor& x, FunctionRef<Tensor()> function) {
  return diagnosed(x, function, [](const TensorSpec& input) {
    require_floating_type("the input", input.dtype);
  });
}

}  // namespace

WeightedLayer::WeightedLayer(const Shape& weight_shape, const Initializer& weight_init,
                             std::int64_t bias_size, const Initializer& bias_init,
                             std::string activation)
    : weight_(param("weight", weight_shape, {.init = weight_init})),
      activation_(activation.empty() ? "" : checked_activation(std::move(activation))) {
  if (bias_size > 0) bias_ = &param("bias", {bias_size}, {.init = bias_init});
}

Parameter& WeightedLayer::bias() const {
  require(bias_ != nullptr, "the layer was made with use_bias = false");
  return *bias_;
}

Tensor WeightedLayer::bias_for(const Tensor& x) const {
  return bias_ != nullptr ? bias_->data_for(x) : Tensor();
}

Tensor WeightedLayer::activate(const Tensor& y) const {
  return activation_.empty() ? y : activation(y, activation_);
}

Dense::Dense(std::int64_t units, const DenseOptions& options)
    : WeightedLayer(
          {positive("Dense: units", units), deferrable("Dense: in_units", options.in_units)},
          options.weight_initializer, options.use_bias ? units : 0, options.bias_initializer,
          options.activation),
      flatten_(options.flatten) {}

Tensor Dense::forward(const Tensor& x) {
  return diagnosed(
      x, [&] { return activate(fully_connected(x, weight().data_for(x), bias_for(x), flatten_)); },
      [&](const TensorSpec& input) {
        require_dense_shape(input.shape, weight().shape()[1], flatten_);
        require_mixable_type("the input", input.dtype, weight());
      });
}

Tensor Flatten::forward(const Tensor& x) { return flatten(x); }

Activation::Activation(std::string name) : name_(checked_activation(std::move(name))) {}

Tensor Activation::forward(const Tensor& x) {
  return activated(x, [&] { return activation(x, name_); });
}

Tensor LeakyReLU::forward(const Tensor& x) {
  return activated(x, [&] { return leaky_relu(x, alpha_); });
}

HybridLambda::HybridLambda(std::function<Tensor(const Tensor&)> function)
    : function_(std::move(function)) {
  require(function_ != nullptr, "HybridLambda: the function is empty");
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  require(function_ != nullptr, "Lambda: the function is empty");
}

ELU::ELU(double alpha)
    : HybridLambda([alpha](const Tensor& x) {
        return activated(x, [&] {
          return call("LeakyReLU", {x}, {{"act_type", "elu"}, {"slope", alpha}});
        });
      }) {}

SELU::SELU()
    : HybridLambda([](const Tensor& x) {
        return activated(x, [&] { return call("LeakyReLU", {x}, {{"act_type", "selu"}}); });
      }) {}

Swish::Swish(double beta)
    : HybridLambda([beta](const Tensor& x) {
        return activated(x, [&] { return x * sigmoid(x * beta); });
      }) {}

PReLU::PReLU(std::int64_t in_channels, const Initializer& alpha_initializer)
    : alpha_(param("alpha", {deferrable("PReLU: in_channels", in_channels)},
                   {.init = alpha_initializer})) {}

Tensor PReLU::forward(const Tensor& x) {
  return diagnosed(
      x,
      [&] {
        return call("LeakyReLU", {x, alpha_.data()}, {{"act_type", "prelu"}});
      },
      [&](const TensorSpec& input) {
        if (const std::int64_t slopes = alpha_.shape()[0]; slopes > 1) {
          require_extent(input.shape, input.shape.rank() > 1 ? 1 : 0, slopes, "channels");
        }
        require_type("the input", input.dtype, alpha_.dtype());
      });
}

Dropout::Dropout(double rate, const Shape& axes)
    : rate_(dropout_rate("Dropout", rate)), axes_(axes) {}

Tensor Dropout::forward(const Tensor& x) { return rate_ > 0 ? dropout(x, rate_, axes_) : x; }

Embedding::Embedding(std::int64_t input_dim, std::int64_t output_dim,
                     const Initializer& weight_initializer)
    : weight_(param("weight",
                    {positive("Embedding: input_dim", input_dim),
                     positive("Embedding: output_dim", output_dim)},
                    {.init = weight_initializer})) {}

Tensor Embedding::forward(const Tensor& x) {
  const auto last_row = static_cast<double>(weight_.shape()[0] - 1);
  return embedding(checked(x, {"an index", 0, last_row}), weight_.data());
}

}  // namespace parton::nn
