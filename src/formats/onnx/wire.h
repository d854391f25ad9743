// Reading one message of Protocol Buffers, whose fields may have any type in a damaged file.
#pragma once

#include <cstdint>
#include <string_view>

#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace parton::onnx {

class MessageReader {
 public:
  explicit MessageReader(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// Each field must then be read or skipped.
  bool next() { return reader_.next(); }
  std::uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  /// Text, or a message.
  std::string_view bytes() {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  /// `T` is std::int64_t for any integer, or float or double.
  template <class T>
  T number() {
    if constexpr (std::is_same_v<T, float>) {
      expect(Wire::fixed32);
      return reader_.get_float();
    } else if constexpr (std::is_same_v<T, double>) {
      expect(Wire::fixed64);
      return reader_.get_double();
    } else {
      expect(Wire::varint);
      return reader_.get_int64();
    }
  }

  /// A repeated field, which writers may pack or not.
  template <class T, class Take>
  void numbers(const Take& take) {
    if (reader_.wire_type() != Wire::length_delimited) return take(number<T>());
    for (const T value : packed<T>()) take(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  template <class T>
  auto packed() {
    if constexpr (std::is_same_v<T, float>) return reader_.get_packed_float();
    if constexpr (std::is_same_v<T, double>) return reader_.get_packed_double();
    if constexpr (std::is_integral_v<T>) return reader_.get_packed_int64();
  }

  void expect(Wire type) const {
    require(reader_.wire_type() == type, "it is damaged: field {} has the wrong type", field());
  }

  protozero::pbf_reader reader_;
};

}  // namespace parton::onnx
