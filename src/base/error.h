// Building and throwing error messages.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <parton/error.h>
#include <parton/shape.h>

namespace parton {

[[noreturn, gnu::noinline]] inline void throw_formatted(fmt::string_view format,
                                                        fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(format, fmt::make_format_args(args...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw_formatted(format, fmt::make_format_args(args...));
}

/// The text of the exception that is being handled, whatever its type.
std::string current_exception_text();

/// Runs `work`. Whatever it throws becomes an Error that starts with the text from `describe`.
template <class Describe, class Work>
decltype(auto) with_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (...) {
    fail("{}: {}", describe(), current_exception_text());
  }
}

/// "a, b, c", or "none".
std::string join(const std::vector<std::string>& items);

/// Lets fmt print whatever has a parton::to_string.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    // Not format_to, which Clang cannot link from a libfmt that GCC built.
    auto out = context.out();
    for (const char letter : to_string(value)) *out++ = letter;
    return out;
  }
};

}  // namespace parton

template <>
struct fmt::formatter<parton::Shape> : parton::ToStringFormatter {};
template <>
struct fmt::formatter<parton::DType> : parton::ToStringFormatter {};
template <>
struct fmt::formatter<parton::TensorSpec> : parton::ToStringFormatter {};
