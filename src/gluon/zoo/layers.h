// What the zoo's image models share.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>

#include <parton/nn/spatial.h>
#include <parton/zoo.h>

#include "base/error.h"

namespace parton::zoo {

/// Padded so that only the stride changes the size.
inline nn::Conv2D conv(std::int64_t channels, int kernel, int stride = 1, bool use_bias = false) {
  return {channels, kernel, {.strides = stride, .padding = kernel / 2, .use_bias = use_bias}};
}

inline void add_norm_relu(nn::HybridSequential& layers) {
  layers.add(nn::BatchNorm());
  layers.add(nn::Activation("relu"));
}

/// ResNet's and DenseNet's first layers, which shrink each side to a quarter.
inline void add_stem(nn::HybridSequential& layers, std::int64_t channels) {
  layers.add(conv(channels, 7, 2));
  add_norm_relu(layers);
  layers.add(nn::MaxPool2D(3, {.strides = 2, .padding = 1}));
}

/// The position of `value` among those that `what` allows.
inline std::size_t variant(const std::string& what, int value, std::initializer_list<int> allowed) {
  const auto* const found = std::ranges::find(allowed, value);
  if (found != allowed.end()) return found - allowed.begin();
  std::vector<std::string> choices;
  for (const int choice : allowed) choices.push_back(std::to_string(choice));
  fail("{} is {}, but must be one of {}", what, value, join(choices));
}

}  // namespace parton::zoo
