// Classifies a photo with a pretrained ResNet-18, on hpu.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <numeric>

#include "pretrained.h"

namespace {

using namespace parton;

constexpr const char* usage = R"(classify WEIGHTS PHOTO [--labels FILE] [--output FILE.npz]

The weights are timm's resnet18.a1_in1k (Apache-2.0):
  curl -L -o resnet18.safetensors \
    https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
--labels names a text file with a line for each of ImageNet's 1000 classes.
--output stores the network's input and its scores.)";

// The middle of the photo, scaled as in the model's training.
Tensor prepare(Tensor photo) {
  namespace transforms = data::transforms;
  const Shape shape = photo.shape();
  const std::int64_t shorter = std::min(shape[0], shape[1]);
  for (const data::Transform& transform :
       {transforms::Resize(235 * shape[0] / shorter, 235 * shape[1] / shorter),
        transforms::CenterCrop(224, 224), transforms::ToTensor(),
        transforms::Normalize({0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F})}) {
    photo = transform(photo);
  }
  return expand_dims(photo, 0);
}

std::vector<std::string> read_labels(const std::string& file, std::size_t count) {
  std::vector<std::string> labels(count);
  std::ifstream in(file);
  for (std::size_t i = 0; i < count && !file.empty(); ++i) {
    if (!std::getline(in, labels[i])) throw Error(file + ": cannot read 1000 lines from it");
  }
  return labels;
}

void classify(const examples::CommandLine& given) {
  if (given.words.size() != 2) throw examples::WrongUsage();
  zoo::ImageClassifier net = zoo::resnet(18);
  net.load_parameters(given.words[0], {.names = zoo::torch_resnet_names()});
  const Tensor image = prepare(data::read_image(given.words[1]));
  std::cout << net.optimize_for(image, {.backend = "hpu"});
  const Tensor scores = net(image);

  const std::vector<float> shares = softmax(scores).to_vector();
  const std::vector<std::string> labels =
      read_labels(given.options.get("labels", ""), shares.size());
  std::vector<int> classes(shares.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::sort(classes, std::greater(), [&](int index) { return shares[index]; });
  for (const int index : std::span(classes).first(5)) {
    std::printf("class %3d %5.1f%%  %s\n", index, 100 * shares[index], labels[index].c_str());
  }
  given.save_if_asked({{"input", image}, {"output", scores}});
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, usage, {"labels", "output"}, classify);
}
