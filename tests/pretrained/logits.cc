// Stores a hub folder's logits at every position: by the default kernels, on hpu, and on hpu from
// one token at a time.
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include <parton/parton.h>
#include <parton/zoo.h>

namespace {

using namespace parton;

NamedTensors logits(const std::string& folder, const std::vector<std::int64_t>& ids) {
  zoo::Decoder net = zoo::Decoder::from_folder(folder);
  const Tensor text = Tensor::from(ids, {1, std::ssize(ids)});
  NamedTensors ways{{"default", net(text)}};
  net.hybridize({.backend = "hpu", .static_alloc = true, .static_shape = true});
  ways.push_back({"hpu", net(text)});

  KVCache cache(std::ssize(ids));
  Tensors steps;
  for (int i = 0; i < std::ssize(ids); ++i) {
    steps.push_back(expand_dims(net(slice_axis(text, 1, i, i + 1), cache), 1));
  }
  ways.push_back({"hpu_cached", concat(steps)});
  return ways;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: " << argv[0] << " FOLDER OUTPUT.npz ID...\n";
    return 2;
  }
  try {
    std::vector<std::int64_t> ids;
    for (int i = 3; i < argc; ++i) ids.push_back(std::stoll(argv[i]));
    save_tensors(argv[2], logits(argv[1], ids));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
