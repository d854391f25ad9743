// Takes ResNet-18 from eager code to an exported, partitioned model: resnet [EXPORT_PREFIX]
#include <cstdio>
#include <iostream>

#include "stages.h"

namespace {

using namespace parton;

void run(const std::string& prefix) {
  random::seed(1);
  zoo::ImageClassifier net = zoo::resnet(18);
  net.initialize(init::Xavier());
  const Tensor image = random::normal({1, 3, 224, 224});
  std::printf("ResNet-18 on one 224x224 image; threads: %d\n\n", num_threads());

  examples::deploy(net, image, prefix);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? argv[1] : "resnet18");
  } catch (const std::exception& error) {
    std::cerr << "resnet: " << error.what() << '\n';
    return 1;
  }
}
