// Scores a text with a hub folder's decoder on hpu, for tools/bench. It cuts the text into windows
// of one length, and stores their ids, and the negative log-likelihood of each token but the first.
#include <parton/parton.h>
#include <parton/zoo.h>

#include "turns.h"

namespace {

using namespace parton;

void score(const std::vector<std::string>& words, const Options& options) {
  const std::filesystem::path folder = words[0];
  std::ostringstream text;
  text << std::ifstream(words[1]).rdbuf();
  auto tokens = data::Tokenizer(folder).encode(text.str());
  const auto length = Options{{"LENGTH", words[2]}}.get<std::int64_t>("LENGTH");
  if (length < 2 || length > std::ssize(tokens)) {
    throw Error("LENGTH must be from 2 to the text's " + std::to_string(tokens.size()) + " tokens");
  }
  const std::int64_t count = std::ssize(tokens) / length;
  tokens.resize(count * length);
  const Tensor windows = Tensor::from(tokens, {count, length});

  zoo::Decoder net = zoo::Decoder::from_folder(folder);
  benchmark::hybridize(net, options);
  Tensors losses;
  for (std::int64_t i = 0; i < count; ++i) {
    const Tensor ids = slice_axis(windows, 0, i, i + 1);
    const Tensor logits = net(slice_axis(ids, 1, 0, length - 1));
    losses.push_back(-pick(log_softmax(logits), slice_axis(ids, 1, 1)));
  }
  save_tensors(words[3], {{"ids", windows}, {"losses", concat(losses, 0)}});
  std::cout << "{}\n";
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 4, "MODEL_FOLDER TEXT_FILE LENGTH OUTPUT.npz", score);
}
