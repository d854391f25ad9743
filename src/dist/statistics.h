// Keeping the parameters that a forward pass updates, such as BatchNorm's statistics, equal on all
// ranks.
#pragma once

#include <cstdint>

#include <parton/dist.h>

namespace parton::dist {

inline bool is_statistic(const Parameter& parameter) {
  return !parameter.is_differentiable() && is_floating(parameter.dtype());
}

class Statistics {
 public:
  /// The parameters must be alike on all ranks. Unless `are_equal`, all count as changed.
  Statistics(const ParameterDict& parameters, bool are_equal);

  /// Collective. Each statistic that has changed on any rank becomes the weighted mean over the
  /// ranks, in which this rank's weight is `share`. Returns the bytes sent.
  std::size_t average(double share);

 private:
  struct Entry {
    std::shared_ptr<Parameter> parameter;
    Tensor agreed;
  };
  std::vector<Entry> entries_;
};

}  // namespace parton::dist
