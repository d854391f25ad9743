// Embeds sentences with a pretrained MiniLM, on hpu.
#include <cstdio>

#include "pretrained.h"

namespace {

using namespace parton;

constexpr const char* usage = R"(embed FOLDER SENTENCE... [--output FILE.npz]

The folder holds two files of sentence-transformers' all-MiniLM-L6-v2 (Apache-2.0):
  curl -L --create-dirs -o 'minilm/#1' \
    'https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/{model.safetensors,tokenizer.json}'
A sentence may have 512 tokens. --output stores the padded ids, their mask and the embeddings.)";

constexpr zoo::BertOptions minilm{.units = 384, .hidden_units = 1536, .layers = 6, .heads = 12};

// The mean of the tokens' vectors, scaled to length 1.
struct SentenceEncoder : HybridBlock {
  zoo::Bert& bert = add("bert", zoo::Bert(minilm));

  Tensors forward_many(const Tensors& inputs) override {
    const Tensor tokens = bert(inputs)[0];
    return {l2_normalization(sum(tokens * expand_dims(cast(inputs[1], tokens.dtype()), 2), {1}))};
  }
};

void embed(const examples::CommandLine& given) {
  if (given.words.size() < 2) throw examples::WrongUsage();
  const std::filesystem::path folder = given.words[0];
  const Tensors batch = data::Tokenizer(folder).encode_batch(std::span(given.words).subspan(1));
  SentenceEncoder encoder;
  encoder.bert.load_parameters(folder / "model.safetensors",
                               {.names = zoo::transformers_bert_names()});
  std::cout << encoder.optimize_for(batch, {.backend = "hpu"});
  const Tensor embeddings = encoder(batch)[0];

  std::cout << embeddings << "\ncosine similarities:\n";
  const std::vector<float> cosines = dot(embeddings, embeddings, {.transpose_b = true}).to_vector();
  const std::size_t count = given.words.size() - 1;
  for (std::size_t i = 0; i < cosines.size(); ++i) {
    std::printf("%7.3f%s", cosines[i], (i + 1) % count == 0 ? "\n" : "");
  }
  given.save_if_asked({{"input", batch[0]}, {"mask", batch[1]}, {"output", embeddings}});
}

}  // namespace

int main(int argc, char** argv) { return examples::run(argc, argv, usage, {"output"}, embed); }
