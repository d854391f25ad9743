// MobileNet, SqueezeNet, VGG and DenseNet, and the list of all image models.
#include <array>
#include <functional>
#include <map>

#include "gluon/zoo/layers.h"

namespace parton::zoo {
namespace {

using Index = std::int64_t;

// Fractions are dropped, as in Gluon.
Index scaled(Index channels, double multiplier) {
  require(multiplier >= 1.0 / 16 && multiplier <= 1024,
          "mobilenet: multiplier is {}, but must be from 1/16 to 1024", multiplier);
  return static_cast<Index>(static_cast<double>(channels) * multiplier);
}

nn::Conv2D depthwise(Index channels, int stride) {
  return {channels, 3, {.strides = stride, .padding = 1, .groups = channels, .use_bias = false}};
}

void add_norm_relu6(nn::HybridSequential& layers) {
  layers.add(nn::BatchNorm());
  layers.add(nn::HybridLambda([](const Tensor& x) { return clip(x, 0, 6); }));
}

class LinearBottleneck : public HybridBlock {
 public:
  LinearBottleneck(Index in_channels, Index channels, int expansion, int stride)
      : has_shortcut_(stride == 1 && in_channels == channels) {
    out_.add(conv(in_channels * expansion, 1));
    add_norm_relu6(out_);
    out_.add(depthwise(in_channels * expansion, stride));
    add_norm_relu6(out_);
    out_.add(conv(channels, 1));
    out_.add(nn::BatchNorm());
  }

 protected:
  Tensor forward(const Tensor& x) override { return has_shortcut_ ? out_(x) + x : out_(x); }

 private:
  bool has_shortcut_;
  nn::HybridSequential& out_ = add("out", nn::HybridSequential());
};

nn::HybridSequential conv_relu(Index channels, int kernel) {
  nn::HybridSequential layers;
  layers.add(conv(channels, kernel, 1, /*use_bias=*/true));
  layers.add(nn::Activation("relu"));
  return layers;
}

nn::HybridSequential fire(Index squeezed) {
  nn::HybridSequential layers;
  layers.add(conv_relu(squeezed, 1));
  nn::HybridConcatenate& expand = layers.add(nn::HybridConcatenate(1));
  for (const int kernel : {1, 3}) expand.add(conv_relu(4 * squeezed, kernel));
  return layers;
}

nn::HybridConcatenate dense_layer(Index growth) {
  nn::HybridConcatenate joined(1);
  joined.add(nn::HybridSequential());  // The input itself.
  nn::HybridSequential& fresh = joined.add(nn::HybridSequential());
  add_norm_relu(fresh);
  fresh.add(conv(4 * growth, 1));
  add_norm_relu(fresh);
  fresh.add(conv(growth, 3));
  return joined;
}

using Catalog = std::map<std::string, std::function<ImageClassifier(Index classes)>, std::less<>>;

Catalog catalog() {
  using std::to_string;
  Catalog models;
  for (const int depth : {18, 34, 50, 101, 152}) {
    for (const int version : {1, 2}) {
      models["resnet" + to_string(depth) + "_v" + to_string(version)] = [=](Index classes) {
        return resnet(depth, {classes, version});
      };
    }
  }
  int quarters = 0;
  for (const std::string spelled : {"0.25", "0.5", "0.75", "1.0"}) {
    const double multiplier = ++quarters / 4.0;
    models["mobilenet" + spelled] = std::bind_front(mobilenet, multiplier);
    models["mobilenetv2_" + spelled] = std::bind_front(mobilenet_v2, multiplier);
  }
  models["squeezenet1.0"] = std::bind_front(squeezenet, "1.0");
  models["squeezenet1.1"] = std::bind_front(squeezenet, "1.1");
  for (const int depth : {11, 13, 16, 19}) {
    models["vgg" + to_string(depth)] = std::bind_front(vgg, depth, false);
    models["vgg" + to_string(depth) + "_bn"] = std::bind_front(vgg, depth, true);
  }
  for (const int depth : {121, 161, 169, 201}) {
    models["densenet" + to_string(depth)] = std::bind_front(densenet, depth);
  }
  return models;
}

}  // namespace

// Howard and others: "MobileNets", 2017.
ImageClassifier mobilenet(double multiplier, Index classes) {
  nn::HybridSequential features;
  Index before = 32;
  features.add(conv(scaled(before, multiplier), 3, 2));
  add_norm_relu(features);
  for (const Index after : {64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024}) {
    features.add(depthwise(scaled(before, multiplier), after > before && before > 32 ? 2 : 1));
    add_norm_relu(features);
    features.add(conv(scaled(after, multiplier), 1));
    add_norm_relu(features);
    before = after;
  }
  features.add(nn::GlobalAvgPool2D());
  features.add(nn::Flatten());
  return {std::move(features), nn::Dense(classes)};
}

// Sandler and others: "MobileNetV2", 2018.
ImageClassifier mobilenet_v2(double multiplier, Index classes) {
  struct Stage {
    int expansion;
    Index channels;
    int units;
    int stride;
  };
  nn::HybridSequential features;
  Index before = scaled(32, multiplier);
  features.add(conv(before, 3, 2));
  add_norm_relu6(features);
  for (const Stage& stage : {Stage{1, 16, 1, 1},
                             {6, 24, 2, 2},
                             {6, 32, 3, 2},
                             {6, 64, 4, 2},
                             {6, 96, 3, 1},
                             {6, 160, 3, 2},
                             {6, 320, 1, 1}}) {
    for (int unit = 0; unit < stage.units; ++unit) {
      const Index after = scaled(stage.channels, multiplier);
      features.add(LinearBottleneck(before, after, stage.expansion, unit == 0 ? stage.stride : 1));
      before = after;
    }
  }
  features.add(conv(scaled(1280, std::max(multiplier, 1.0)), 1));
  add_norm_relu6(features);
  features.add(nn::GlobalAvgPool2D());
  nn::HybridSequential output;
  output.add(conv(classes, 1));
  output.add(nn::Flatten());
  return {std::move(features), std::move(output)};
}

// Iandola and others: "SqueezeNet", 2016.
ImageClassifier squeezenet(std::string_view version, Index classes) {
  const bool is_first = version == "1.0";
  require(is_first || version == "1.1", "squeezenet: version is '{}', but must be 1.0 or 1.1",
          version);
  using Stages = std::vector<std::vector<Index>>;
  nn::HybridSequential features;
  features.add(nn::Conv2D(is_first ? 96 : 64, is_first ? 7 : 3, {.strides = 2}));
  features.add(nn::Activation("relu"));
  for (const auto& stage : is_first ? Stages{{16, 16, 32}, {32, 48, 48, 64}, {64}}
                                    : Stages{{16, 16}, {32, 32}, {48, 48, 64, 64}}) {
    features.add(nn::MaxPool2D(3, {.strides = 2, .ceil_mode = true}));
    for (const Index squeezed : stage) features.add(fire(squeezed));
  }
  features.add(nn::Dropout(0.5));
  nn::HybridSequential output = conv_relu(classes, 1);
  output.add(nn::AvgPool2D(13));
  output.add(nn::Flatten());
  return {std::move(features), std::move(output)};
}

// Simonyan and Zisserman: "Very Deep Convolutional Networks for Large-Scale Image Recognition",
// 2014.
ImageClassifier vgg(int depth, bool batch_norm, Index classes) {
  constexpr std::array<std::array<int, 5>, 4> layers_by_depth{
      {{1, 1, 2, 2, 2}, {2, 2, 2, 2, 2}, {2, 2, 3, 3, 3}, {2, 2, 4, 4, 4}}};
  nn::HybridSequential features;
  Index channels = 64;
  for (const int layers : layers_by_depth[variant("vgg: depth", depth, {11, 13, 16, 19})]) {
    for (int layer = 0; layer < layers; ++layer) {
      features.add(conv(channels, 3, 1, /*use_bias=*/true));
      if (batch_norm) features.add(nn::BatchNorm());
      features.add(nn::Activation("relu"));
    }
    features.add(nn::MaxPool2D());
    channels = std::min<Index>(2 * channels, 512);
  }
  for (int layer = 0; layer < 2; ++layer) {
    features.add(nn::Dense(4096, {.activation = "relu"}));
    features.add(nn::Dropout(0.5));
  }
  return {std::move(features), nn::Dense(classes)};
}

// Huang and others: "Densely Connected Convolutional Networks", 2016.
ImageClassifier densenet(int depth, Index classes) {
  constexpr std::array<std::array<int, 4>, 4> layers_by_depth{
      {{6, 12, 24, 16}, {6, 12, 36, 24}, {6, 12, 32, 32}, {6, 12, 48, 32}}};
  const auto& layers = layers_by_depth[variant("densenet: depth", depth, {121, 161, 169, 201})];
  const Index growth = depth == 161 ? 48 : 32;
  Index channels = 2 * growth;
  nn::HybridSequential features;
  add_stem(features, channels);
  for (std::size_t stage = 0; stage < layers.size(); ++stage) {
    if (stage > 0) {
      channels /= 2;
      nn::HybridSequential& transition = features.add(nn::HybridSequential());
      add_norm_relu(transition);
      transition.add(conv(channels, 1));
      transition.add(nn::AvgPool2D());
    }
    nn::HybridSequential& block = features.add(nn::HybridSequential());
    for (int layer = 0; layer < layers[stage]; ++layer) block.add(dense_layer(growth));
    channels += layers[stage] * growth;
  }
  add_norm_relu(features);
  features.add(nn::AvgPool2D(7));
  features.add(nn::Flatten());
  return {std::move(features), nn::Dense(classes)};
}

ImageClassifier get_model(std::string_view name, Index classes) {
  const Catalog models = catalog();
  if (const auto found = models.find(name); found != models.end()) return found->second(classes);
  fail("the zoo has no model '{}'; it has: {}", name, join(model_names()));
}

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const auto& entry : catalog()) names.push_back(entry.first);
  return names;
}

}  // namespace parton::zoo
