// Dense layers, activations, dropout and embeddings, under Gluon's names and with its defaults.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <parton/block.h>

namespace parton::nn {

/// What dense and convolution layers share: the parameters "weight" and perhaps "bias".
class PARTON_API WeightedLayer : public HybridBlock {
 public:
  /// The input's size is -1 in the weight's shape until the first call, unless an option gave it.
  Parameter& weight() const { return weight_; }
  /// Throws if the layer was made with `use_bias` false.
  Parameter& bias() const;

 private:
  friend class Dense;
  friend class ConvLayer;

  // `bias_size` is 0 for no bias.
  WeightedLayer(const Shape& weight_shape, const Initializer& weight_init, std::int64_t bias_size,
                const Initializer& bias_init, std::string activation);
  // Undefined if the layer has no bias.
  Tensor bias_for(const Tensor& x) const;
  Tensor activate(const Tensor& y) const;

  Parameter& weight_;
  Parameter* bias_ = nullptr;
  std::string activation_;
};

/// An empty initializer stands for the one that is passed to initialize().
struct DenseOptions {
  std::string activation{};  ///< A name that parton::activation() takes, or none.
  bool use_bias = true;
  bool flatten = true;         ///< If false, only the last axis holds features.
  std::int64_t in_units = -1;  ///< By default, inferred at the first call.
  Initializer weight_initializer{};
  Initializer bias_initializer = init::Zero();
};

/// activation(x * transposed weight + bias), with a weight of units x in_units. It gives batch x
/// units, or without `flatten` replaces the last axis. Throws unless `units` is positive.
class PARTON_API Dense : public WeightedLayer {
 public:
  explicit Dense(std::int64_t units, const DenseOptions& options = {});

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  bool flatten_;
};

/// Merges all axes but the first.
class PARTON_API Flatten : public HybridBlock {
 protected:
  Tensor forward(const Tensor& x) override;
};

/// Applies a function to each element. It has no parameters.
class PARTON_API Activation : public HybridBlock {
 public:
  /// Throws unless parton::activation() takes that name.
  explicit Activation(std::string name);

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  std::string name_;
};

/// x where it is positive, and alpha * x elsewhere.
class PARTON_API LeakyReLU : public HybridBlock {
 public:
  explicit LeakyReLU(double alpha) : alpha_(alpha) {}

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  double alpha_;
};

/// The exact form, with erf, and not its approximation with tanh.
struct GELU : Activation {
  GELU() : Activation("gelu") {}
};

/// A function of one tensor as a layer. It has no parameters, and is traced like any forward.
/// Throws for an empty function.
class PARTON_API HybridLambda : public HybridBlock {
 public:
  explicit HybridLambda(std::function<Tensor(const Tensor&)> function);

 protected:
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// Like HybridLambda, for a function that cannot be traced and must run eagerly.
class PARTON_API Lambda : public Block {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function);

 protected:
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
struct PARTON_API ELU : HybridLambda {
  explicit ELU(double alpha = 1);
};

/// An ELU whose two constants keep activations near mean 0 and variance 1.
struct PARTON_API SELU : HybridLambda {
  SELU();
};

/// x * sigmoid(beta * x)
struct PARTON_API Swish : HybridLambda {
  explicit Swish(double beta = 1);
};

/// A leaky ReLU whose slopes, "alpha", are trained: one in all, or one for each channel.
class PARTON_API PReLU : public HybridBlock {
 public:
  explicit PReLU(std::int64_t in_channels = 1,
                 const Initializer& alpha_initializer = init::Constant(0.25));

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Parameter& alpha_;
};

/// In training, zeroes a share of the elements and scales up the others. Otherwise it does nothing.
class PARTON_API Dropout : public HybridBlock {
 public:
  /// `rate` must be from 0 to 1. The mask is shared (broadcast) along `axes`.
  explicit Dropout(double rate, const Shape& axes = {});

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  double rate_;
  Shape axes_;
};

/// Turns indices of any type into vectors, along a new last axis. An index that is not a whole
/// number from 0 to below `input_dim` is an error.
class PARTON_API Embedding : public HybridBlock {
 public:
  /// Throws unless both sizes are positive.
  Embedding(std::int64_t input_dim, std::int64_t output_dim,
            const Initializer& weight_initializer = {});
  /// `input_dim` x `output_dim`.
  Parameter& weight() const { return weight_; }

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Parameter& weight_;
};

}  // namespace parton::nn
