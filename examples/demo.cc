// Trains a small CNN on Fashion-MNIST, then optimizes, exports, reloads and evaluates it:
// demo [EXPORT_PREFIX]
#include "stages.h"
#include "training.h"

namespace {

using namespace parton;

constexpr int epochs = 3;
constexpr int batch_size = 64;

nn::HybridSequential small_cnn() {
  nn::HybridSequential net;
  for (const int channels : {16, 32}) {
    net.add(nn::Conv2D(channels, 3, {.padding = 1, .activation = "relu"}));
    net.add(nn::MaxPool2D());
  }
  net.add(nn::Dense(128));
  net.add(nn::BatchNorm());
  net.add(nn::Activation("relu"));
  net.add(nn::Dense(10));
  return net;
}

void run(const std::string& prefix) {
  const data::Dataset training = examples::idx_images(examples::fashion_mnist, "train");
  const data::Dataset test = examples::idx_images(examples::fashion_mnist, "t10k");
  const Tensor images = (*data::DataLoader(test, 250).begin())[0];

  random::seed(1);
  nn::HybridSequential net = small_cnn();
  net.initialize(init::Xavier());
  std::cout << net.summary({images}) << "\nTraining on hpu; threads: " << num_threads()
            << std::endl;
  net.hybridize({.backend = "hpu", .static_alloc = true, .static_shape = true});
  Trainer trainer(net.collect_params(), "adam", {{"learning_rate", 0.003}});
  trainer.set_schedule(schedule::Cosine(epochs * training.size() / batch_size));
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    const double loss = examples::train_epoch(
        net, trainer, data::DataLoader(training, batch_size, {.shuffle = true}));
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    std::printf("epoch %d: loss %.4f, %.1f s, %.0f images/s\n", epoch, loss, seconds,
                static_cast<double>(training.size()) / seconds);
  }

  std::cout << "\nInference on 250 images:\n";
  SymbolBlock loaded = examples::deploy(net, images, prefix);
  const double accuracy = examples::accuracy(loaded, test);
  std::printf("test accuracy %.4f\n", accuracy);
  if (accuracy < 0.88) throw Error("it should reach 0.88");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? argv[1] : "fashion");
  } catch (const std::exception& error) {
    std::cerr << "demo: " << error.what() << '\n';
    return 1;
  }
}
