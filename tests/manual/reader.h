// What the manual's code takes for granted.
#pragma once

#include <iostream>

#include <parton/dist.h>
#include <parton/parton.h>

using namespace parton;

struct Reader {
  HybridBlock& net;
  HybridBlock& cell;
  Trainer& trainer;
  loss::SoftmaxCrossEntropy& cross_entropy;
  const data::Dataset& samples;
  const data::DataLoader& loader;
  std::int64_t batch_size;
  Tensor x, images, logits, lengths, sequence, initial_state, ids, mask;
};
