// Building and throwing error messages.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include <parton/error.h>
#include <parton/shape.h>

namespace parton {

[[noreturn, gnu::noinline]] inline void throw_formatted(fmt::string_view format,
                                                        fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

// fmt 9 has only the conversion, which fmt 12 deprecates.
template <class Format>
fmt::string_view text_of(const Format& format) {
#if FMT_VERSION >= 100000
  return format.get();
#else
  return format;
#endif
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(text_of(format), fmt::make_format_args(args...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw_formatted(text_of(format), fmt::make_format_args(args...));
}

/// A second base class for an error that is thrown inside a block: "encoder.fc1: problem". Each
/// enclosing block adds its name to the path.
struct ErrorLocation {
  std::string path;
  std::string problem;

  std::string text() const { return path.empty() ? problem : path + ": " + problem; }
};

/// The text of the exception that is being handled, whatever its type.
std::string current_exception_text();
/// Whether the exception that is being handled is OutOfMemory or std::bad_alloc.
bool is_out_of_memory();

/// These replace the exception that is being handled. OutOfMemory, DeviceError and InvalidValue
/// keep their kind, std::bad_alloc becomes OutOfMemory, and anything else a plain Error.
[[noreturn]] void rethrow_saying(const std::string& message);
[[noreturn]] void rethrow_at(const ErrorLocation& location);

/// Runs `work`. Whatever it throws becomes an Error that starts with the text from `describe`.
template <class Describe, class Work>
decltype(auto) with_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (...) {
    rethrow_saying(fmt::format("{}: {}", describe(), current_exception_text()));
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
