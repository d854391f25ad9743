// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <parton/visibility.h>

namespace parton {

/// Operators compute on the 16-bit floats in float32, and round their results.
enum class DType { float32, float64, float16, bfloat16, int8, uint8, int32, int64, boolean };

/// The bytes that one element takes.
PARTON_API std::size_t size_of(DType dtype);
/// True for the 16-bit floats too.
PARTON_API bool is_floating(DType dtype);

/// MXNet's name for the type, such as "float32" or "bool".
PARTON_API std::string to_string(DType dtype);
/// The type with that name. Throws, with the valid names, for any other text.
PARTON_API DType parse_dtype(std::string_view name);
PARTON_API std::ostream& operator<<(std::ostream& out, DType dtype);

/// The number that stands for the type in MXNet's files and in its C interface.
PARTON_API int mxnet_flag(DType dtype);
PARTON_API std::optional<DType> dtype_from_mxnet_flag(std::int64_t flag);

/// Converts `count` elements between any two types, as cast() does. The buffers must not overlap.
PARTON_API void convert_elements(const void* source, DType from, void* destination, DType to,
                                 std::int64_t count);

/// The element type that stores a `T`.
template <class T>
constexpr DType dtype_of() {
  constexpr bool is_signed_integer = std::is_integral_v<T> && std::is_signed_v<T>;
  if constexpr (std::is_same_v<T, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return DType::uint8;
  } else if constexpr (is_signed_integer && sizeof(T) == 1) {
    return DType::int8;
  } else if constexpr (is_signed_integer && sizeof(T) == 4) {
    return DType::int32;
  } else {
    static_assert(is_signed_integer && sizeof(T) == 8, "no tensor holds elements of this type");
    return DType::int64;
  }
}

}  // namespace parton
