// He and others: "Deep Residual Learning for Image Recognition", 2015, and for version 2 "Identity
// Mappings in Deep Residual Networks", 2016.
#include <array>

#include "gluon/zoo/layers.h"
#include "gluon/zoo/names.h"

namespace parton::zoo {
namespace {

struct Unit {
  std::int64_t channels;
  int stride;
  bool bottleneck;
  bool projects;  // Whether the shortcut has to change the shape.
};

class UnitV1 : public HybridBlock {
 public:
  explicit UnitV1(const Unit& unit) {
    if (unit.bottleneck) {  // As in Gluon, the first convolution strides, and two have biases.
      body_.add(conv(unit.channels / 4, 1, unit.stride, /*use_bias=*/true));
      add_norm_relu(body_);
      body_.add(conv(unit.channels / 4, 3));
      add_norm_relu(body_);
      body_.add(conv(unit.channels, 1, 1, /*use_bias=*/true));
    } else {
      body_.add(conv(unit.channels, 3, unit.stride));
      add_norm_relu(body_);
      body_.add(conv(unit.channels, 3));
    }
    body_.add(nn::BatchNorm());
    if (!unit.projects) return;
    downsample_.add(conv(unit.channels, 1, unit.stride));
    downsample_.add(nn::BatchNorm());
  }

 protected:
  Tensor forward(const Tensor& x) override {
    const Tensor residual = body_(x);
    return relu(residual + downsample_(x));
  }

 private:
  nn::HybridSequential& body_ = add("body", nn::HybridSequential());
  nn::HybridSequential& downsample_ = add("downsample", nn::HybridSequential());
};

class UnitV2 : public HybridBlock {
 public:
  explicit UnitV2(const Unit& unit) {
    if (unit.bottleneck) {
      add_layer(conv(unit.channels / 4, 1));
      add_layer(conv(unit.channels / 4, 3, unit.stride));
      add_layer(conv(unit.channels, 1));
    } else {
      add_layer(conv(unit.channels, 3, unit.stride));
      add_layer(conv(unit.channels, 3));
    }
    if (unit.projects) downsample_ = &add("downsample", conv(unit.channels, 1, unit.stride));
  }

 protected:
  Tensor forward(const Tensor& x) override {
    Tensor shortcut = x;
    Tensor y = x;
    for (const Layer& layer : layers_) {
      y = relu(layer.norm(y));
      if (downsample_ != nullptr && &layer == layers_.data()) shortcut = (*downsample_)(y);
      y = layer.convolve(y);
    }
    return y + shortcut;
  }

 private:
  struct Layer {
    nn::BatchNorm& norm;
    nn::Conv2D& convolve;
  };

  void add_layer(nn::Conv2D convolution) {
    const std::string number = std::to_string(layers_.size() + 1);
    layers_.push_back(
        {add("bn" + number, nn::BatchNorm()), add("conv" + number, std::move(convolution))});
  }

  std::vector<Layer> layers_;
  nn::Conv2D* downsample_ = nullptr;
};

void add_batch_norm_names(NameMap& names, const std::string& in_file, const std::string& in_block) {
  add_norm_names(names, in_file, in_block);
  names.add(in_file + ".num_batches_tracked", "");
  names.add(in_file + ".*", in_block + ".*");
}

}  // namespace

ImageClassifier resnet(int depth, const ResNetOptions& options) {
  constexpr std::array<std::array<int, 4>, 5> units_by_depth{
      {{2, 2, 2, 2}, {3, 4, 6, 3}, {3, 4, 6, 3}, {3, 4, 23, 3}, {3, 8, 36, 3}}};
  const auto& units = units_by_depth[variant("resnet: depth", depth, {18, 34, 50, 101, 152})];
  const bool is_v2 = variant("resnet: version", options.version, {1, 2}) == 1;
  const bool bottleneck = depth >= 50;

  nn::HybridSequential features;
  if (is_v2) features.add(nn::BatchNorm({.center = false, .scale = false}));
  if (options.thumbnail) {
    features.add(conv(options.width, 3));
  } else {
    add_stem(features, options.width);
  }
  for (int stage = 0; stage < 4; ++stage) {
    nn::HybridSequential& layers = features.add(nn::HybridSequential());
    for (int index = 0; index < units[stage]; ++index) {
      const Unit unit{.channels = (bottleneck ? 4 : 1) * options.width << stage,
                      .stride = index == 0 && stage > 0 ? 2 : 1,
                      .bottleneck = bottleneck,
                      .projects = index == 0 && (stage > 0 || bottleneck)};
      if (is_v2) {
        layers.add(UnitV2(unit));
      } else {
        layers.add(UnitV1(unit));
      }
    }
  }
  if (is_v2) add_norm_relu(features);
  features.add(nn::GlobalAvgPool2D());
  if (is_v2) features.add(nn::Flatten());
  return {std::move(features), nn::Dense(options.classes)};
}

NameMap torch_resnet_names() {
  NameMap names{{"conv1.weight", "features.0.weight"}, {"fc.*", "output.*"}};
  add_batch_norm_names(names, "bn1", "features.1");
  for (int stage = 1; stage <= 4; ++stage) {
    const std::string theirs = "layer" + std::to_string(stage) + ".*.";
    const std::string ours = "features." + std::to_string(stage + 3) + ".*.";
    names.add(theirs + "conv1.weight", ours + "body.0.weight");
    names.add(theirs + "conv2.weight", ours + "body.3.weight");
    names.add(theirs + "downsample.0.weight", ours + "downsample.0.weight");
    add_batch_norm_names(names, theirs + "bn1", ours + "body.1");
    add_batch_norm_names(names, theirs + "bn2", ours + "body.4");
    add_batch_norm_names(names, theirs + "downsample.1", ours + "downsample.1");
  }
  return names;
}

}  // namespace parton::zoo
