// Keeping the parameters that a forward pass moves, such as BatchNorm's, the same on all ranks.
#pragma once

#include <cstdint>

#include <parton/dist.h>

namespace parton::dist {

inline bool is_statistic(const Parameter& parameter) {
  return !parameter.is_differentiable() && is_floating(parameter.dtype());
}

class Statistics {
 public:
  /// The parameters must be alike on all ranks. Unless `are_equal`, all count as moved.
  Statistics(const ParameterDict& parameters, bool are_equal);

  /// Collective. Those that have moved on any rank become the mean over the ranks, of which this
  /// one has the given share. Returns how many bytes that took.
  std::size_t average(double share);

 private:
  struct Entry {
    std::shared_ptr<Parameter> parameter;
    Tensor agreed;
  };
  std::vector<Entry> entries_;
};

}  // namespace parton::dist
