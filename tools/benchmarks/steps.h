// What the benchmarks of training share.
#pragma once

#include <string>
#include <vector>

#include <parton/parton.h>

#include "turns.h"

namespace benchmark {

/// Runs the first steps, whose losses the peers must match, and returns those as JSON.
inline std::string first_losses(parton::FunctionRef<parton::Tensor()> step, int count) {
  std::vector<double> losses(count);
  for (double& loss : losses) loss = parton::mean(step()).item();
  return json_list(losses);
}

/// One training step, which returns the loss of each sample.
inline parton::Tensor step(parton::Block& net, parton::loss::Loss& loss, parton::Trainer& trainer,
                           const parton::Tensor& data, const parton::Tensor& labels) {
  parton::Tensor losses;
  {
    const parton::autograd::Record recording;
    losses = loss(net(data), labels);
  }
  losses.backward();
  trainer.step(data.shape()[0]);
  return losses;
}

}  // namespace benchmark
