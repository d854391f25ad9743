// Working with elements whose type is known only at run time.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include <parton/dtype.h>

#include "base/error.h"

namespace parton {

/// A static_cast that is defined for every value: floats that int64 cannot hold saturate, and NaN
/// becomes 0. Narrower integers wrap from there.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    constexpr auto limit = static_cast<From>(std::numeric_limits<std::int64_t>::max());
    if (std::isnan(value)) return 0;
    if (value >= limit) return std::numeric_limits<To>::max();
    if (value <= -limit) return std::numeric_limits<To>::min();
    return static_cast<To>(static_cast<std::int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `work.operator()<T>()` with float or double.
template <class Work>
decltype(auto) dispatch_real(DType dtype, const Work& work) {
  if (dtype == DType::float64) return work.template operator()<double>();
  require(dtype == DType::float32, "expected float32 or float64, got {}; cast it first", dtype);
  return work.template operator()<float>();
}

/// Calls `work.operator()<T>()` with any type that has arithmetic.
template <class Work>
decltype(auto) dispatch_number(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::float32: return work.template operator()<float>();
    case DType::float64: return work.template operator()<double>();
    case DType::int8: return work.template operator()<std::int8_t>();
    case DType::uint8: return work.template operator()<std::uint8_t>();
    case DType::int32: return work.template operator()<std::int32_t>();
    case DType::int64: return work.template operator()<std::int64_t>();
    default: fail("{} has no arithmetic; cast it to float32 first", dtype);
  }
}

}  // namespace parton
