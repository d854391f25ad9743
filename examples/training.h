// The loops that the training examples share.
#pragma once

#include <string>

#include <parton/parton.h>

namespace examples {

/// Where Debian's dataset-fashion-mnist puts its files.
inline constexpr const char* fashion_mnist = "/usr/share/datasets/fashion-mnist";

/// `part` is "train" or "t10k".
inline parton::data::Dataset idx_images(const std::string& folder, const std::string& part) {
  return parton::data::IdxFolder(folder, part)
      .transform_first({parton::data::transforms::ToTensor()});
}

/// Returns the mean loss.
inline double train_epoch(parton::Block& net, parton::Trainer& trainer,
                          const parton::data::DataLoader& batches) {
  using namespace parton;
  loss::SoftmaxCrossEntropy cross_entropy;
  ProgressBar progress("training", batches.num_samples());
  for (const Tensors& batch : batches) {
    Tensor losses;
    {
      const autograd::Record recording;
      losses = cross_entropy(net(batch[0]), batch[1]);
    }
    losses.backward();
    mark_step();  // These two do nothing unless a lazy device is loaded.
    trainer.step(losses.shape()[0]);
    mark_step();
    progress.advance(losses.shape()[0], mean(losses).item());
  }
  return progress.mean_loss();
}

inline double accuracy(parton::Block& net, const parton::data::Dataset& samples) {
  parton::metric::Accuracy correct;
  for (const parton::Tensors& batch : parton::data::DataLoader(samples, 250)) {
    correct.update(batch[1], net(batch[0]));
  }
  return correct.get();
}

}  // namespace examples
