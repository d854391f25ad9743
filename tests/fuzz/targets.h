// One function for each parser, which the fuzzers and the unit tests both call.
#pragma once

#include <span>
#include <string_view>

namespace parton::fuzz {

struct Target {
  std::string_view name;
  /// It may throw parton::Error. Any other exception is a fault, as is a crash.
  void (*parse)(std::string_view bytes);
};

std::span<const Target> targets();

}  // namespace parton::fuzz
