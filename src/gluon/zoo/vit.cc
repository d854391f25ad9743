// Dosovitskiy and others: "An Image is Worth 16x16 Words: Transformers for Image Recognition at
// Scale", 2020.
#include <parton/nn/attention.h>
#include <parton/nn/spatial.h>
#include <parton/zoo.h>

#include "gluon/nn/diagnosis.h"
#include "gluon/zoo/names.h"

namespace parton::zoo {
namespace {

// From images to a class token, and then a token for each patch.
class PatchTokens : public HybridBlock {
 public:
  PatchTokens(const ViTOptions& options, std::int64_t patches)
      : side_(options.image_size),
        patches_(add("patches", nn::Conv2D(options.units, options.patch_size,
                                           {.strides = options.patch_size}))),
        class_token_(param("class_token", {1, 1, options.units}, {.init = init::Normal(0.02)})),
        positions_(
            param("positions", {1, 1 + patches, options.units}, {.init = init::Normal(0.02)})),
        dropout_(add("dropout", nn::Dropout(options.dropout))) {}

 protected:
  Tensor forward(const Tensor& x) override {
    // Another shape might give as many patches, which would get the wrong positions.
    const Options attrs{{"what", "the images"}, {"extents", Shape{-1, 3, side_, side_}}};
    const Tensor images = nn::diagnosed(
        x, [&] { return invoke("_check_shape", {x}, attrs)[0]; },
        [&](const TensorSpec& input) {
          nn::require_shape("the images", input.shape,
                            {{"batch"}, {"channels", 3}, {"height", side_}, {"width", side_}},
                            "the model takes color images of its option image_size");
        });
    const Tensor patches = swapaxes(reshape(patches_(images), {0, 0, -3}), 1, 2);
    const Tensor first = broadcast_like(class_token_.data_for(x), slice_axis(patches, 1, 0, 1));
    return dropout_(concat({first, patches}, 1) + positions_.data_for(x));
  }

 private:
  std::int64_t side_;
  nn::Conv2D& patches_;
  Parameter& class_token_;
  Parameter& positions_;
  nn::Dropout& dropout_;
};

class ViTLayer : public HybridBlock {
 public:
  explicit ViTLayer(const ViTOptions& options)
      : attention_norm_(add("attention_norm", nn::LayerNorm({.epsilon = options.epsilon}))),
        attention_(add("attention", nn::MultiHeadAttention(options.units, options.heads))),
        mlp_norm_(add("mlp_norm", nn::LayerNorm({.epsilon = options.epsilon}))),
        expand_(add("expand",
                    nn::Dense(options.hidden_units, {.activation = "gelu", .flatten = false}))),
        project_(add("project", nn::Dense(options.units, {.flatten = false}))),
        dropout_(add("dropout", nn::Dropout(options.dropout))) {}

 protected:
  Tensor forward(const Tensor& x) override {
    const Tensor mixed = x + dropout_(attention_(attention_norm_(x)));
    return mixed + dropout_(project_(expand_(mlp_norm_(mixed))));
  }

 private:
  nn::LayerNorm& attention_norm_;
  nn::MultiHeadAttention& attention_;
  nn::LayerNorm& mlp_norm_;
  nn::Dense& expand_;
  nn::Dense& project_;
  nn::Dropout& dropout_;
};

class ClassToken : public HybridBlock {
 public:
  explicit ClassToken(double epsilon) : norm_(add("norm", nn::LayerNorm({.epsilon = epsilon}))) {}

 protected:
  Tensor forward(const Tensor& x) override { return norm_(flatten(slice_axis(x, 1, 0, 1))); }

 private:
  nn::LayerNorm& norm_;
};

}  // namespace

ImageClassifier vit(const ViTOptions& options) {
  require(options.layers > 0, "vit: layers is {}, but must be positive", options.layers);
  require(options.patch_size > 0 && options.image_size > 0 &&
              options.image_size % options.patch_size == 0,
          "vit: a side of {} does not divide into patches of {}", options.image_size,
          options.patch_size);
  const std::int64_t side = options.image_size / options.patch_size;
  nn::HybridSequential features;
  features.add(PatchTokens(options, Shape{side, side}.num_elements()));
  nn::HybridSequential& layers = features.add(nn::HybridSequential());
  for (int layer = 0; layer < options.layers; ++layer) layers.add(ViTLayer(options));
  features.add(ClassToken(options.epsilon));
  return {std::move(features), nn::Dense(options.classes)};
}

NameMap transformers_vit_names() {
  NameMap names{{"vit.embeddings.cls_token", "features.0.class_token"},
                {"vit.embeddings.position_embeddings", "features.0.positions"},
                {"vit.embeddings.patch_embeddings.projection.*", "features.0.patches.*"},
                {"vit.encoder.layer.*.attention.output.dense.*", "features.1.*.attention.output.*"},
                {"vit.encoder.layer.*.attention.attention.**", "features.1.*.attention.**"},
                {"vit.encoder.layer.*.intermediate.dense.*", "features.1.*.expand.*"},
                {"vit.encoder.layer.*.output.dense.*", "features.1.*.project.*"},
                {"classifier.*", "output.*"}};
  add_norm_names(names, "vit.layernorm", "features.2.norm");
  add_norm_names(names, "vit.encoder.layer.*.layernorm_before", "features.1.*.attention_norm");
  add_norm_names(names, "vit.encoder.layer.*.layernorm_after", "features.1.*.mlp_norm");
  return names;
}

}  // namespace parton::zoo
