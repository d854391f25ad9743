// The model of Gaudi's porting guide, trained on the CPU and then, with one more line, on a
// device, which is hpu by default: porting_guide [DEVICE [IDX_FOLDER]]
#include <cmath>
#include <cstdio>
#include <iostream>

#include "training.h"

namespace {

using namespace parton;

double train(const char* name, const data::Dataset& training, const data::Dataset& test,
             const HybridizeFlags& flags = {.active = false}) {
  random::seed(1);
  nn::HybridSequential net;
  net.add(nn::Flatten());
  net.add(nn::Dense(10));
  net.initialize(init::Xavier());
  net.hybridize(flags);
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0.01}});

  examples::train_epoch(net, trainer, data::DataLoader(training, 128, {.shuffle = true}));
  const std::int64_t compiled = metrics().recipes_compiled;
  for (int epoch = 1; epoch < 5; ++epoch)
    examples::train_epoch(net, trainer, data::DataLoader(training, 128, {.shuffle = true}));
  if (metrics().recipes_compiled != compiled) throw Error("it compiled after the first epoch");

  const double accuracy = examples::accuracy(net, test);
  std::printf("%-16s test accuracy %.4f\n", name, accuracy);
  return accuracy;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string device = argc > 1 ? argv[1] : "hpu";
    const std::string folder = argc > 2 ? argv[2] : examples::fashion_mnist;
    const data::Dataset training = examples::idx_images(folder, "train");
    const data::Dataset test = examples::idx_images(folder, "t10k");
    const double eager = train("eager", training, test);
    const double hybridized =
        train("hybridized", training, test,
              {.backend = device, .static_alloc = true, .static_shape = true});
    load_module(device);
    const double lazy = train("lazy", training, test);
    double bf16 = lazy;
    if (device == "hpu") {
      load_module(device, {{"bf16", true}});
      bf16 = train("lazy in bfloat16", training, test);
    }
    std::cout << '\n' << metrics();

    if (argc < 3 && std::min(eager, hybridized) < 0.785) {
      throw Error("it should reach 0.785 on Fashion-MNIST");
    }
    if (std::abs(lazy - eager) > 0.0005 || std::abs(bf16 - eager) > 0.01) {
      throw Error(device + " should reach the eager accuracy");
    }
  } catch (const std::exception& error) {
    std::cerr << "porting_guide: " << error.what() << '\n';
    return 1;
  }
}
