// Embeds sentences, given as token ids, with a pretrained MiniLM, on hpu.
#include <charconv>
#include <cstdio>
#include <sstream>

#include "pretrained.h"

namespace {

using namespace parton;

constexpr const char* usage = R"(embed WEIGHTS IDS... [--output FILE.npz]

The weights are sentence-transformers' all-MiniLM-L6-v2 (Apache-2.0):
  curl -L -o minilm.safetensors \
    https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/model.safetensors
Each IDS is one sentence from that model's tokenizer, such as 101,7592,2088,102 for "hello world".
--output stores the padded ids, their mask and the embeddings.)";

constexpr zoo::BertOptions minilm{.units = 384, .hidden_units = 1536, .layers = 6, .heads = 12};

// The mean of the tokens' vectors, scaled to length 1.
struct SentenceEncoder : HybridBlock {
  zoo::Bert& bert = add("bert", zoo::Bert(minilm));

  Tensors forward_many(const Tensors& inputs) override {
    const Tensor tokens = bert(inputs)[0];
    return {l2_normalization(sum(tokens * expand_dims(inputs[1], 2), {1}))};
  }
};

std::vector<float> parse_ids(const std::string& sentence) {
  std::vector<float> ids;
  std::istringstream in(sentence + ",");
  for (std::string word; std::getline(in, word, ',');) {
    int id = -1;
    const char* const end = word.data() + word.size();
    if (std::from_chars(word.data(), end, id).ptr != end || id < 0 || id >= minilm.vocabulary) {
      throw Error("'" + word + "' is not a token id from 0 to " +
                  std::to_string(minilm.vocabulary - 1));
    }
    ids.push_back(static_cast<float>(id));
  }
  return ids;
}

// The ids, padded to one length, and their mask.
Tensors make_batch(std::span<const std::string> sentences) {
  std::vector<std::vector<float>> rows;
  std::size_t length = 0;
  for (const std::string& sentence : sentences) {
    length = std::max(length, rows.emplace_back(parse_ids(sentence)).size());
  }
  std::vector<float> ids;
  std::vector<float> mask;
  for (const std::vector<float>& row : rows) {
    for (std::size_t i = 0; i < length; ++i) {
      ids.push_back(i < row.size() ? row[i] : 0);
      mask.push_back(i < row.size() ? 1 : 0);
    }
  }
  const Shape shape{std::ssize(rows), static_cast<std::int64_t>(length)};
  return {Tensor::from(ids, shape), Tensor::from(mask, shape)};
}

void embed(const examples::CommandLine& given) {
  if (given.words.size() < 2) throw examples::WrongUsage();
  const Tensors batch = make_batch(std::span(given.words).subspan(1));
  SentenceEncoder encoder;
  encoder.bert.load_parameters(given.words[0], {.names = zoo::transformers_bert_names()});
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
