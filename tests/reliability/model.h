#pragma once

#include <parton/parton.h>

/// It takes images of any size.
inline parton::nn::HybridSequential any_size_cnn() {
  using namespace parton;
  random::seed(1);
  nn::HybridSequential net;
  net.add(nn::Conv2D(8, 3, {.padding = 1}));
  net.add(nn::BatchNorm());
  net.add(nn::Activation("relu"));
  net.add(nn::GlobalAvgPool2D());
  net.add(nn::Dense(4));
  net.initialize(init::Xavier());
  net(ones({1, 2, 4, 4}));
  return net;
}
