#pragma once

#include <chrono>
#include <cstdint>

namespace parton::profiler {

inline std::int64_t steady_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace parton::profiler
