#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <ostream>

namespace parton {
namespace {

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::size_t bytes;
  int mxnet_flag;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 9> dtypes{{{DType::float32, "float32", 4, 0},
                                           {DType::float64, "float64", 8, 1},
                                           {DType::float16, "float16", 2, 2},
                                           {DType::bfloat16, "bfloat16", 2, 12},
                                           {DType::int8, "int8", 1, 5},
                                           {DType::uint8, "uint8", 1, 3},
                                           {DType::int32, "int32", 4, 4},
                                           {DType::int64, "int64", 8, 6},
                                           {DType::boolean, "bool", 1, 7}}};

const DTypeInfo& info(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  require(index < dtypes.size(), "{} is not the value of a DType", index);
  return dtypes[index];
}

// No compiler type serves both compilers: on x86-64, Clang 14 lacks _Float16, and neither it nor
// GCC 12 converts __bf16. All other code converts through convert_elements(). Both types round to
// nearest even.
struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16;
    return {static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0 : rounded)};
  }

  float widen() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

struct Float16 {
  std::uint16_t bits;

  static Float16 from(float value) {
    const auto sign = static_cast<std::uint16_t>(std::signbit(value) ? 0x8000 : 0);
    const float size = std::fabs(value);
    std::uint32_t rest = 0;
    if (std::isnan(value)) {
      rest = 0x7E00;
    } else if (size >= 65520.0F) {
      rest = 0x7C00;
    } else if (size < 0x1p-14F) {
      rest = static_cast<std::uint32_t>(std::nearbyint(size * 0x1p24F));
    } else {
      const std::uint32_t rebiased = std::bit_cast<std::uint32_t>(size) - ((127U - 15U) << 23);
      rest = (rebiased + 0xFFF + ((rebiased >> 13) & 1)) >> 13;
    }
    return {static_cast<std::uint16_t>(sign | rest)};
  }

  float widen() const {
    const int exponent = (bits >> 10) & 0x1F;
    const int fraction = bits & 0x3FF;
    float size = 0;
    if (exponent == 0x1F) {
      size = fraction == 0 ? INFINITY : NAN;
    } else if (exponent == 0) {
      size = static_cast<float>(fraction) * 0x1p-24F;
    } else {
      size = std::bit_cast<float>(((exponent + 127 - 15) << 23) | (fraction << 13));
    }
    // A branch on the sign would be mispredicted for half of a layer's weights.
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) | (bits & 0x8000U) << 16);
  }
};

// Files may hold any byte in a boolean, which a C++ bool must not.
struct Boolean {
  std::uint8_t byte;

  static Boolean from(double value) { return {static_cast<std::uint8_t>(value != 0)}; }
  std::uint8_t widen() const { return byte != 0 ? 1 : 0; }
};

template <class Work>
void dispatch_any(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::float16: return work.template operator()<Float16>();
    case DType::bfloat16: return work.template operator()<BFloat16>();
    case DType::boolean: return work.template operator()<Boolean>();
    default: return dispatch_number(dtype, work);
  }
}

template <class To, class From>
To convert_any(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert_any<To>(value.widen());
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return To::from(static_cast<double>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else {
    return convert<To>(value);
  }
}

// At -O2, GCC vectorizes a loop only if it leaves no remainder and its arrays cannot overlap.
template <class To, class From>
void convert_array(const From* __restrict in, To* __restrict out, std::int64_t count) {
  const std::int64_t in_whole_vectors = count / 16 * 16;
  for (std::int64_t i = 0; i < in_whole_vectors; ++i) out[i] = convert_any<To>(in[i]);
  for (std::int64_t i = in_whole_vectors; i < count; ++i) out[i] = convert_any<To>(in[i]);
}

}  // namespace

std::size_t size_of(DType dtype) { return info(dtype).bytes; }

bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::float16 ||
         dtype == DType::bfloat16;
}

std::string to_string(DType dtype) { return std::string(info(dtype).name); }

DType parse_dtype(std::string_view name) {
  std::vector<std::string> names;
  for (const DTypeInfo& entry : dtypes) {
    if (entry.name == name) return entry.dtype;
    names.emplace_back(entry.name);
  }
  fail("unknown element type '{}'; expected one of {}", name, join(names));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << info(dtype).name; }

int mxnet_flag(DType dtype) { return info(dtype).mxnet_flag; }

std::optional<DType> dtype_from_mxnet_flag(std::int64_t flag) {
  const auto* const found = std::ranges::find(dtypes, flag, &DTypeInfo::mxnet_flag);
  if (found == dtypes.end()) return std::nullopt;
  return found->dtype;
}

void convert_elements(const void* source, DType from, void* destination, DType to,
                      std::int64_t count) {
  if (count == 0) return;
  if (from == to && from != DType::boolean) {
    std::memcpy(destination, source, count * size_of(from));
    return;
  }
  dispatch_any(from, [&]<class From>() {
    dispatch_any(to, [&]<class To>() {
      convert_array(static_cast<const From*>(source), static_cast<To*>(destination), count);
    });
  });
}

}  // namespace parton
