// How far rounding can move each element. No formula gives that for a whole graph, so the graph is
// run in float64 with a little noise on every operand and result, and with float32's range.
#pragma once

#include "scenario.h"

namespace parton::differential {

/// Registers the backend that adds the noise. Call it once.
void register_noisy_backend();

class RoundingBounds {
 public:
  explicit RoundingBounds(const Scenario& scenario) : scenario_(scenario) {}

  /// Whether an element may be `actual` where float64 gives `expected`. Few runs can underrate an
  /// element by chance, so it makes more before it says no.
  bool allow(std::size_t observation, std::size_t element, double actual, double expected);
  double bound(std::size_t observation, std::size_t element) const {
    return bounds_[observation][element];
  }

 private:
  void add_runs();

  const Scenario& scenario_;
  Run quiet_;
  std::vector<std::vector<double>> bounds_;
  std::uint64_t runs_ = 0;
};

}  // namespace parton::differential
