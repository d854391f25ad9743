// Steps of AdamW for a small causal language model on hpu, for tools/bench. It first writes the
// weights and the batch to a folder, so that PyTorch starts from the same.
#include <parton/parton.h>

#include "steps.h"

namespace {

using namespace parton;

constexpr int layer_count = 4;
constexpr std::int64_t units = 128;
constexpr std::int64_t heads = 4;
constexpr std::int64_t hidden_units = 512;
constexpr std::int64_t vocabulary = 256;
constexpr std::int64_t batch_size = 16;
constexpr int length = 64;
constexpr double learning_rate = 1e-3;
constexpr double weight_decay = 0.1;
constexpr double epsilon = 1e-6;
constexpr int checked_steps = 5;

class Layer : public HybridBlock {
 public:
  explicit Layer(double dropout)
      : attention_(add("attention",
                       nn::MultiHeadAttention(units, heads, {.dropout = dropout, .causal = true}))),
        dropout_(add("dropout", nn::Dropout(dropout))) {}

 protected:
  Tensor forward(const Tensor& x) override {
    const Tensor attended = x + dropout_(attention_(attention_norm_(x)));
    return attended + dropout_(project_(expand_(mlp_norm_(attended))));
  }

 private:
  nn::MultiHeadAttention& attention_;
  nn::Dropout& dropout_;
  nn::LayerNorm& attention_norm_ = add("attention_norm", nn::LayerNorm());
  nn::LayerNorm& mlp_norm_ = add("mlp_norm", nn::LayerNorm());
  nn::Dense& expand_ =
      add("expand", nn::Dense(hidden_units, {.activation = "gelu", .flatten = false}));
  nn::Dense& project_ = add("project", nn::Dense(units, {.flatten = false}));
};

class LanguageModel : public HybridBlock {
 public:
  explicit LanguageModel(double dropout) : dropout_(add("dropout", nn::Dropout(dropout))) {
    for (int i = 0; i < layer_count; ++i) layers_.add(Layer(dropout));
  }

 protected:
  Tensor forward(const Tensor& ids) override {
    return head_(norm_(layers_(dropout_(words_(ids) + positions_.weight().data()))));
  }

 private:
  nn::Dropout& dropout_;
  nn::Embedding& words_ = add("words", nn::Embedding(vocabulary, units));
  nn::Embedding& positions_ = add("positions", nn::Embedding(length, units));
  nn::HybridSequential& layers_ = add("layers", nn::HybridSequential());
  nn::LayerNorm& norm_ = add("norm", nn::LayerNorm());
  nn::Dense& head_ = add("head", nn::Dense(vocabulary, {.flatten = false}));
};

void train(const std::vector<std::string>& words, const Options& options) {
  const auto dropout = Options{{"DROPOUT", words[0]}}.get<double>("DROPOUT");
  random::seed(1);
  const Tensor noise = random::uniform({batch_size, length + 1});
  const Tensor text = cast(floor(noise * (vocabulary - 0.01)), DType::int64);
  const Tensor ids = slice_axis(text, 1, 0, length);
  const Tensor labels = slice_axis(text, 1, 1);
  LanguageModel net(dropout);
  net.initialize(init::Xavier());
  net(ids);
  const std::filesystem::path folder = words[1];
  net.save_parameters(folder / "weights.npz");
  save_tensors(folder / "text.npy", {{"text", text}});

  loss::SoftmaxCrossEntropy cross_entropy;
  net.hybridize(benchmark::on_hpu(), options);
  cross_entropy.hybridize(benchmark::on_hpu(), options);
  Trainer trainer(net.collect_params(), "adamw",
                  {{"learning_rate", learning_rate}, {"wd", weight_decay}, {"epsilon", epsilon}});
  const auto step = [&] { return benchmark::step(net, cross_entropy, trainer, ids, labels); };

  const std::string losses = benchmark::first_losses(step, checked_steps);
  std::cout << R"({"layers": )" << layer_count << R"(, "heads": )" << heads << R"(, "dropout": )"
            << dropout << R"(, "adamw": {"lr": )" << learning_rate << R"(, "weight_decay": )"
            << weight_decay << R"(, "eps": )" << epsilon << R"(}, "losses": )" << losses << "}\n"
            << std::flush;
  benchmark::take_turns([&] { step(); });
}

}  // namespace

int main(int argc, char** argv) { return benchmark::run(argc, argv, 2, "DROPOUT FOLDER", train); }
