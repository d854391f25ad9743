// The step of fine-tuning that PyTorch takes in compare_with_pytorch.py.
#pragma once

#include <parton/parton.h>

namespace parton::test {

/// The batch starts with the data and the labels.
inline void train_step(Block& net, const NamedTensors& batch) {
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0.1}});
  loss::SoftmaxCrossEntropy cross_entropy;
  Tensor losses;
  {
    const autograd::Record recording;
    losses = cross_entropy(net(batch.at(0).value), batch.at(1).value);
  }
  losses.backward();
  trainer.step(losses.shape()[0]);
}

}  // namespace parton::test
