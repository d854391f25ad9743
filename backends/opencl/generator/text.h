// Templates of OpenCL C, whose braces would all need escaping in a format string.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace parton::opencl {

/// `text` with $0, $1, ... replaced by `values`, which are text or integers.
template <class... Values>
std::string filled(std::string_view text, const Values&... values) {
  [[maybe_unused]] const auto spelled = []<class T>(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      return std::to_string(value);
    } else {
      return std::string(value);
    }
  };
  const std::initializer_list<std::string> words{spelled(values)...};
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    text[i] == '$' ? result.append(words.begin()[text[++i] - '0']) : result.append(1, text[i]);
  }
  return result;
}

}  // namespace parton::opencl
