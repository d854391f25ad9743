// Trains an MLP on Fashion-MNIST, on as many ranks as there are:
// mpirun -n 2 train_distributed [CHECKPOINT]
// With a checkpoint, it saves after each epoch, and goes on from there when it is started again.
#include <cstdio>
#include <iostream>

#include <parton/dist.h>

#include "training.h"

namespace {

using namespace parton;

constexpr int epochs = 4;
constexpr int batch_size = 128;  // Of all ranks together.

void run(const std::filesystem::path& checkpoint) {
  const dist::DataLoader training(examples::idx_images(examples::fashion_mnist, "train"),
                                  batch_size, {.shuffle = true});
  const dist::DataLoader test(examples::idx_images(examples::fashion_mnist, "t10k"), 1000);

  nn::HybridSequential net;
  net.add(nn::Dense(256, {.activation = "relu"}));
  net.add(nn::Dense(128, {.activation = "relu"}));
  net.add(nn::Dense(10));
  net.initialize(init::Xavier());
  net.hybridize({.backend = "hpu", .static_alloc = true, .static_shape = true});
  dist::Trainer trainer(net.collect_params(), "adam", {{"learning_rate", 0.002}});
  trainer.set_schedule(schedule::Cosine(epochs * training.size()));
  // Other hosts may not see the file, so rank 0 decides.
  if (dist::broadcast(ones({1}) * std::filesystem::exists(checkpoint)).item<bool>()) {
    trainer.load_checkpoint(checkpoint);
  }

  for (auto epoch = trainer.num_updates() / training.size() + 1; epoch <= epochs; ++epoch) {
    const double own_loss = examples::train_epoch(net, trainer, training);
    const double loss = dist::allreduce(ones({1}) * own_loss, dist::Reduction::mean).item();
    if (!checkpoint.empty()) trainer.save_checkpoint(checkpoint);
    if (dist::rank() == 0) {
      std::cout << "epoch " << epoch << ": loss " << loss << "; ranks: " << dist::size()
                << std::endl;
    }
  }

  metric::Accuracy correct;
  for (const Tensors& batch : test) correct.update(batch[1], net(batch[0]));
  const double accuracy = dist::allreduce(correct);
  if (dist::rank() == 0) std::printf("test accuracy %.4f\n", accuracy);
  if (accuracy < 0.85) throw Error("it should reach 0.85");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const dist::Session session;
    run(argc > 1 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::cerr << "train_distributed: " << error.what() << '\n';
    return 1;
  }
}
