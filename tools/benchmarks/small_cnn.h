// The model and the training step that the lazy and the scaling benchmark time.
#pragma once

#include <algorithm>
#include <vector>

#include <parton/parton.h>

namespace benchmark {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

struct SmallCnn {
  static constexpr int batch = 64;

  SmallCnn() {
    using namespace parton;
    for (const int channels : {16, 32}) {
      net.add(nn::Conv2D(channels, {3, 3}, {.padding = {1, 1}, .activation = "relu"}));
      net.add(nn::MaxPool2D());
    }
    net.add(nn::Dense(64, {.activation = "relu"}));
    net.add(nn::Dense(10));
    net.initialize(init::Xavier());
  }

  void step(parton::Trainer& trainer) {
    parton::Tensor losses;
    {
      const parton::autograd::Record recording;
      losses = cross_entropy(net(images), labels);
    }
    losses.backward();
    parton::mark_step();
    trainer.step(batch);
    parton::mark_step();
  }

  parton::nn::HybridSequential net;
  parton::loss::SoftmaxCrossEntropy cross_entropy;
  parton::Tensor images = parton::random::normal({batch, 1, 28, 28});
  parton::Tensor labels = floor(parton::random::uniform({batch}, 0, 10));
};

}  // namespace benchmark
