// Attributes that a Shape cannot hold, because their entries are real numbers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "ops/common.h"

namespace parton::ops {

/// Its entries have a float's precision, as in MXNet.
struct RealTuple {
  std::string text;
  std::vector<float> values{};

  /// Reads the text, which must have `count` entries, or any number but none if that is 0.
  void parse(std::string_view key, std::size_t count = 0) {
    for (const std::string_view item : tuple_items(text)) {
      const std::optional<double> value = parse_real(item);
      if (!value) fail("'{}' is '{}', but must be a tuple of numbers", key, text);
      values.push_back(static_cast<float>(*value));
    }
    require(!values.empty(), "'{}' must not be empty", key);
    require(count == 0 || values.size() == count, "'{}' is {}, but must have {} entries", key, text,
            count);
  }
  float operator[](Index i) const { return values[i]; }
  Index size() const { return std::ssize(values); }
};

}  // namespace parton::ops
