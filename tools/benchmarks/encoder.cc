// Runs MiniLM on hpu, for tools/bench: one request of each length in a list, each timed once. It
// stores the vector of each request's last token, and takes no turns.
#include <parton/parton.h>

#include "minilm.h"
#include "turns.h"

namespace {

using namespace parton;

void encode(const std::vector<std::string>& words, const Options& options) {
  const std::filesystem::path folder = words[1];
  const Tensor text = benchmark::load_array(folder / "ids.npy");
  zoo::Bert net = benchmark::minilm(words[0], options);

  std::vector<double> times;
  Tensors last_tokens;
  for (const int length : benchmark::load_array(folder / "lengths.npy").to_vector<int>()) {
    const Tensor ids = slice_axis(text, 1, 0, length);
    const Tensors ids_mask_and_types{ids, ones_like(ids), zeros_like(ids)};
    Tensor tokens;
    times.push_back(benchmark::milliseconds_for([&] { tokens = net(ids_mask_and_types)[0]; }));
    last_tokens.push_back(slice_axis(tokens, 1, length - 1));
  }
  save_tensors(words[2], {{"last_tokens", concat(last_tokens)}});
  std::cout << R"({"ms": )" << benchmark::json_list(times) << "}\n";
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 3, "WEIGHTS INPUT_FOLDER OUTPUT.npy", encode);
}
