#pragma once

#include <map>
#include <string>

#include <parton/trainer.h>

#include "gluon/optimizer.h"
#include "tensor/values/cell.h"

namespace parton {

struct Trainer::Impl {
  struct Progress {
    Tensors states{};
    std::int64_t updates = 0;
    std::uint64_t passes_seen = 0;
    /// A 16-bit weight in float32, where small updates add up.
    Tensor master{};
    std::uint64_t master_version = 0;  ///< Of the cell, when it held the master's rounding.

    /// Undefined if there is none, or the parameter has been set since.
    Tensor master_of(const Cell& cell) const {
      return master_version == cell.version() ? master : Tensor();
    }
  };

  ParameterDict parameters;
  Optimizer optimizer;
  double rate;
  Schedule schedule{};
  std::int64_t updates = 0;
  std::map<std::string, Progress> progress{};  // By path.
};

}  // namespace parton
