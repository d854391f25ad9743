// Runs a hub folder's decoder on hpu, for tools/bench. A call is either a whole prompt, or the
// tokens that follow it, one at a time. Those are given, so that every engine does the same work.
#include <parton/parton.h>
#include <parton/zoo.h>

#include "turns.h"

namespace {

using namespace parton;

// The arrays of an export, which are those that the graph reads.
double weight_megabytes(const HybridBlock& net, const std::string& prefix) {
  net.export_model(prefix);
  double bytes = 0;
  for (const auto& [name, array] : load_tensors(prefix + "-0000.params")) {
    bytes += static_cast<double>(array.shape().num_elements()) *
             static_cast<double>(size_of(array.dtype()));
  }
  return bytes / 1e6;
}

void decode(const std::vector<std::string>& words, const Options& options) {
  const std::string& work = words[0];
  if (work != "prompt" && work != "decoding") {
    throw Error("the work is '" + work + "', but must be prompt or decoding");
  }
  const std::filesystem::path inputs = words[2];
  const Tensor prompt = benchmark::load_array(inputs / "prompt.npy");
  const auto following = benchmark::load_array(inputs / "following.npy").to_vector<std::int64_t>();

  zoo::Decoder net = zoo::Decoder::from_folder(words[1]);
  benchmark::hybridize(net, options);
  const std::int64_t prompt_length = prompt.shape()[1];
  KVCache cache(prompt_length + std::ssize(following));
  const auto read_prompt = [&] {
    cache.clear();
    return net(prompt, cache);
  };
  const auto read_following = [&] {
    cache.truncate(prompt_length);
    Tensor logits;
    for (const std::int64_t id : following) {
      logits = net(Tensor::from(std::vector{id}, {1, 1}), cache);
    }
    return logits;
  };

  Tensor logits = read_prompt();
  if (work == "decoding") logits = read_following();
  save_tensors(words[3], {{"logits", logits}});
  std::cout << R"({"peak_mb": )" << benchmark::status_megabytes("VmHWM:");
  if (options.contains("quantize.mode")) {
    std::cout << R"(, "weight_mb": )" << weight_megabytes(net, words[3] + "-export");
  }
  std::cout << "}\n" << std::flush;
  benchmark::take_turns([&] { work == "prompt" ? read_prompt() : read_following(); });
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 4, "prompt|decoding MODEL_FOLDER INPUT_FOLDER OUTPUT.npy",
                        decode);
}
