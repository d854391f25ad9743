// Runs MiniLM on hpu, for tools/bench: always on one batch, whose tokens' vectors it stores. The
// inputs are the ids, the mask and the token types, in that order.
#include "minilm.h"
#include "turns.h"

namespace {

using namespace parton;

void encode_batch(const std::vector<std::string>& words, const Options& options) {
  zoo::Bert net = benchmark::minilm(words[0], options);
  Tensors inputs;
  for (const auto& [name, array] : load_tensors(words[1])) inputs.push_back(array);
  save_tensors(words[2], {{"arr_0", net(inputs)[0]}});
  std::cout << "{}\n" << std::flush;
  benchmark::take_turns([&] { net(inputs); });
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 3, "WEIGHTS INPUTS.npz OUTPUT.npz", encode_batch);
}
