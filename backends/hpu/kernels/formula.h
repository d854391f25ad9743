// Elementwise functions of some operands, as straight-line code.
#pragma once

#include <vector>

#include <parton/dtype.h>

#include "simd/isa.h"

namespace parton::hpu {

/// A value is named by the number of the step that gives it, or by operand(). Steps compute in
/// working_type(): int64 for integers, and float32 for anything else.
struct Formula {
  static constexpr int most_steps = 48;
  static constexpr int most_operands = 24;

  /// From an operand's position to its name, which is negative, and back.
  static constexpr int operand(int index) { return ~index; }

  struct Step {
    Function function;
    std::vector<int> arguments;
    DType dtype = DType::float32;  ///< Of its result.
  };

  std::vector<Step> steps{};
  std::vector<int> results{};
};

inline bool is_integer(DType dtype) { return !is_floating(dtype) && dtype != DType::boolean; }
inline DType working_type(DType dtype) { return is_integer(dtype) ? DType::int64 : DType::float32; }

}  // namespace parton::hpu
