// Well-known models, without weights. Those that Gluon's zoo has are laid out as there, so they
// load what its save_parameters wrote. See docs/zoo.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <parton/decoder.h>
#include <parton/name_map.h>
#include <parton/nn/basic.h>
#include <parton/nn/containers.h>
#include <parton/nn/normalization.h>

namespace parton::zoo {

/// From images, batch x 3 x height x width, to scores, batch x classes, before any softmax.
class PARTON_API ImageClassifier : public HybridBlock {
 public:
  /// Takes over both parts, as the children "features" and "output".
  template <std::derived_from<HybridBlock> Output>
  ImageClassifier(nn::HybridSequential features, Output output)
      : features_(add("features", std::move(features))),
        output_(add("output", std::move(output))) {}

  /// The backbone, and the classification head. Each can be called by itself.
  nn::HybridSequential& features() const { return features_; }
  HybridBlock& output() const { return output_; }

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  nn::HybridSequential& features_;
  HybridBlock& output_;
};

/// The defaults give Gluon's ResNet v1 for ImageNet.
struct ResNetOptions {
  std::int64_t classes = 1000;
  int version = 1;         ///< 2 normalizes and activates before each convolution.
  bool thumbnail = false;  ///< For small images: it starts with one 3x3 convolution and no pooling.
  std::int64_t width = 64;  ///< The channels of the first convolution.
};
/// `depth` is 18, 34, 50, 101 or 152. All these functions throw for an unknown variant, and the
/// model's parameters have no values until they are initialized or loaded.
PARTON_API ImageClassifier resnet(int depth, const ResNetOptions& options = {});
/// `multiplier` scales the channels, and may be from 1/16 to 1024.
PARTON_API ImageClassifier mobilenet(double multiplier = 1, std::int64_t classes = 1000);
PARTON_API ImageClassifier mobilenet_v2(double multiplier = 1, std::int64_t classes = 1000);
/// `version` is "1.0" or "1.1". It takes images of 224 x 224.
PARTON_API ImageClassifier squeezenet(std::string_view version, std::int64_t classes = 1000);
/// `depth` is 11, 13, 16 or 19.
PARTON_API ImageClassifier vgg(int depth, bool batch_norm = false, std::int64_t classes = 1000);
/// `depth` is 121, 161, 169 or 201. It takes images of 224 x 224.
PARTON_API ImageClassifier densenet(int depth, std::int64_t classes = 1000);

/// By Gluon's name, such as "resnet50_v2", "mobilenetv2_1.0" or "vgg16_bn".
PARTON_API ImageClassifier get_model(std::string_view name, std::int64_t classes = 1000);
/// The names that get_model() takes, sorted.
PARTON_API std::vector<std::string> model_names();

/// For resnet(18) and resnet(34) with weights from timm or torchvision.
PARTON_API NameMap torch_resnet_names();

/// The defaults are those of ViT-B/16 for ImageNet.
struct ViTOptions {
  std::int64_t classes = 1000;
  std::int64_t image_size = 224;  ///< Images are squares of exactly this side.
  int patch_size = 16;            ///< It must divide `image_size`.
  std::int64_t units = 768;       ///< The features of each token.
  std::int64_t hidden_units = 3072;
  int layers = 12;
  std::int64_t heads = 12;
  double dropout = 0;      ///< On the embeddings, and on what each layer adds to the tokens.
  double epsilon = 1e-12;  ///< For the LayerNorms.
};
/// A vision transformer. Its features() are the patch embeddings, the encoder layers and a
/// LayerNorm of the class token, and give batch x units.
PARTON_API ImageClassifier vit(const ViTOptions& options = {});
/// For vit() with the weights of a ViTForImageClassification from Hugging Face's Transformers.
PARTON_API NameMap transformers_vit_names();

/// The defaults are those of BERT-base.
struct BertOptions {
  std::int64_t vocabulary = 30522;
  std::int64_t units = 768;          ///< The features of each token.
  std::int64_t hidden_units = 3072;  ///< Inside each feed-forward part.
  int layers = 12;
  std::int64_t heads = 12;
  std::int64_t max_length = 512;  ///< A longer input is an error.
  std::int64_t token_types = 2;
  double dropout = 0.1;
  double epsilon = 1e-12;  ///< For the LayerNorms.
};

/// A BERT encoder. It takes (ids), (ids, mask) or (ids, mask, token types), each batch x length.
/// The mask has 1 for a token and 0 for padding, and token types are 0 by default. It returns the
/// tokens' vectors, batch x length x units, and the pooled first token, batch x units.
/// One trace serves every batch size and length.
class PARTON_API Bert : public HybridBlock {
 public:
  /// Throws unless the sizes are positive, and `units` divides by `heads`.
  explicit Bert(const BertOptions& options = {});

 protected:
  Tensors forward_many(const Tensors& inputs) override;

 private:
  Tensors encode(const Tensors& inputs) const;

  nn::Embedding& words_;
  nn::Embedding& positions_;
  nn::Embedding& token_types_;
  nn::LayerNorm& norm_;
  nn::Dropout& dropout_;
  nn::HybridSequential& layers_;
  nn::Dense& pooler_;
};

/// For Bert with the weights of a BertModel from Hugging Face's Transformers.
PARTON_API NameMap transformers_bert_names();

}  // namespace parton::zoo
