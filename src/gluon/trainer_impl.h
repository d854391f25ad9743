#pragma once

#include <map>
#include <string>

#include <parton/trainer.h>

#include "gluon/parameter_update.h"

namespace parton {

struct Trainer::Impl {
  struct Progress : OptimizerState {
    std::int64_t updates = 0;
    std::uint64_t passes_seen = 0;
  };

  ParameterDict parameters;
  Optimizer optimizer;
  double rate;
  Schedule schedule{};
  std::int64_t updates = 0;
  std::map<std::string, Progress> progress{};  // By path.
  Tensor gradient_norm{};
};

}  // namespace parton
