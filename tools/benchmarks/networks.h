// The timed networks that the zoo lacks. They are written from plain operators, as in the files
// that MXNet left behind, so a backend must find every fusion itself.
#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include <parton/parton.h>

namespace benchmark {

using parton::HybridBlock;
using parton::Tensor;
using parton::Tensors;
namespace nn = parton::nn;

/// A transformer's layer as in MiniLM, which normalizes after each sum.
class EncoderLayer : public HybridBlock {
 public:
  static constexpr std::int64_t units = 384;

 protected:
  Tensor forward(const Tensor& x) override {
    const Tensor queries = by_head(query_(x));
    const Tensor keys = by_head(key_(x));
    const Tensor scores = batch_dot(queries, keys, {.transpose_b = true}) * scale_;
    const Tensor weights = softmax(scores);
    const Tensor attended = by_token(batch_dot(weights, by_head(value_(x))));
    const Tensor y = attention_norm_(x + output_(attended));
    return norm_(y + narrow_(gelu(widen_(y))));
  }

 private:
  static constexpr std::int64_t heads = 12;

  static nn::Dense dense(std::int64_t width) { return nn::Dense(width, {.flatten = false}); }
  static Tensor by_head(const Tensor& x) {
    return reshape(transpose(reshape(x, {0, 0, heads, -1}), {0, 2, 1, 3}), {-3, 0, 0});
  }
  static Tensor by_token(const Tensor& x) {
    return reshape(transpose(reshape(x, {-4, -1, heads, 0, 0}), {0, 2, 1, 3}), {0, 0, -1});
  }

  double scale_ = std::sqrt(static_cast<double>(heads) / units);
  nn::Dense& query_ = add("query", dense(units));
  nn::Dense& key_ = add("key", dense(units));
  nn::Dense& value_ = add("value", dense(units));
  nn::Dense& output_ = add("output", dense(units));
  nn::LayerNorm& attention_norm_ = add("attention_norm", nn::LayerNorm());
  nn::Dense& widen_ = add("widen", dense(4 * units));
  nn::Dense& narrow_ = add("narrow", dense(units));
  nn::LayerNorm& norm_ = add("norm", nn::LayerNorm());
};

/// Adds its input to what its layers make of it.
class Residual : public nn::HybridSequential {
 protected:
  Tensors forward_many(const Tensors& inputs) override {
    return {inputs[0] + HybridSequential::forward_many(inputs)[0]};
  }
};

/// One scale of the detector. It appends a score and a box for each position to its inputs, and
/// replaces the first of those by its own features.
class DetectorScale : public HybridBlock {
 public:
  DetectorScale(std::int64_t channels, int residuals) {
    trunk_.add(nn::Conv2D(channels, 3, {.strides = 2}));
    for (int i = 0; i < residuals; ++i) {
      Residual& residual = trunk_.add(Residual());
      for (int j = 0; j < 2; ++j) {
        residual.add(nn::Activation("relu"));
        residual.add(nn::Conv2D(channels, 3, {.padding = 1}));
      }
    }
    trunk_.add(nn::Activation("relu"));
  }

 protected:
  Tensors forward_many(const Tensors& inputs) override {
    Tensors outputs = inputs;
    outputs[0] = trunk_(inputs[0]);
    const Tensor neck = neck_(outputs[0]);
    outputs.push_back(slice_axis(softmax(scores_(before_scores_(neck)), 1), 1, 0, 1));
    outputs.push_back(boxes_(before_boxes_(neck)));
    return outputs;
  }

 private:
  static nn::Conv2D hidden() { return nn::Conv2D(128, 1, {.activation = "relu"}); }

  nn::HybridSequential& trunk_ = add("trunk", nn::HybridSequential());
  nn::Conv2D& neck_ = add("neck", hidden());
  nn::Conv2D& before_scores_ = add("before_scores", hidden());
  nn::Conv2D& scores_ = add("scores", nn::Conv2D(2, 1));
  nn::Conv2D& before_boxes_ = add("before_boxes", hidden());
  nn::Conv2D& boxes_ = add("boxes", nn::Conv2D(4, 1));
};

/// With the layer shapes of LFFD (He and others, 2019) for heads. It takes pixels from 0 to 255.
class Detector : public nn::HybridSequential {
 public:
  Detector() {
    add(nn::HybridLambda([](const Tensor& x) { return (x - 127.5) / 127.5; }));
    add(nn::Conv2D(64, 3, {.strides = 2, .activation = "relu"}));
    for (const auto& [channels, residuals] : {std::pair{64, 3}, {64, 1}, {64, 1}, {128, 1}}) {
      add(DetectorScale(channels, residuals));
    }
  }

 protected:
  Tensors forward_many(const Tensors& inputs) override {
    const Tensors outputs = HybridSequential::forward_many(inputs);
    return {outputs.begin() + 1, outputs.end()};
  }
};

/// With the layer shapes of MobileFace's third identifier. It takes pixels from 0 to 255.
inline nn::HybridSequential narrow_mobilenet() {
  const auto add_3x3 = [](nn::HybridSequential& net, int channels, int stride, int groups) {
    net.add(nn::Conv2D(channels, 3,
                       {.strides = stride, .padding = 1, .groups = groups, .use_bias = false}));
    net.add(nn::PReLU(channels, parton::init::Uniform(0.5)));
  };
  nn::HybridSequential net;
  net.add(nn::HybridLambda([](const Tensor& x) { return (x - 127.5) * (1.0 / 128); }));
  add_3x3(net, 32, 2, 1);
  for (const int channels : {32, 32, 64, 128}) {
    net.add(nn::Conv2D(channels, 1, {.use_bias = false}));
    add_3x3(net, channels, 2, channels);
    Residual& residual = net.add(Residual());
    for (int i = 0; i < 2; ++i) add_3x3(residual, channels, 1, channels);
  }
  net.add(nn::Flatten());
  net.add(nn::Dense(256, {.use_bias = false}));
  net.add(nn::BatchNorm());
  return net;
}

}  // namespace benchmark
