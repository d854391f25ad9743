// Checks of the layers' arguments.
#pragma once

#include <cstdint>
#include <string>

#include <parton/operator.h>

#include "base/error.h"

namespace parton::nn {

inline std::int64_t positive(const char* what, std::int64_t value) {
  require(value > 0, "{} is {}, but must be positive", what, value);
  return value;
}

/// A size that the first call may settle. Gluon spells that 0, so 0 and -1 both mean it.
inline std::int64_t deferrable(const char* what, std::int64_t value) {
  return value == 0 || value == -1 ? -1 : positive(what, value);
}

inline double dropout_rate(const char* what, double rate) {
  require(rate >= 0 && rate <= 1, "{}: the rate is {}, but must be from 0 to 1", what, rate);
  return rate;
}

/// Throws unless parton::activation() takes that name.
inline std::string checked_activation(std::string name) {
  if (name != "gelu" && name != "gelu_tanh" && name != "silu") {
    Operator::create("Activation", {{"act_type", name}});
  }
  return name;
}

}  // namespace parton::nn
