// Parsing JSON that may be damaged or far too large.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace parton {

using Json = nlohmann::json;

inline constexpr std::uint64_t max_json_bytes = 1 << 28;

/// Parses the documents of one file, which share its limits. Those are checked in a quick scan
/// before any memory is taken, since the library cannot recover from running out of it.
class JsonParser {
 public:
  Json parse(std::string_view text);

 private:
  void scan(std::string_view text);

  std::int64_t values_ = 0;
  std::int64_t nodes_ = 0;
};

/// Throws unless `object` has `key`, of that type.
const Json& member(const Json& object, const char* key, Json::value_t type);

/// A value as an attribute spells it: text without quotes, 3.0 as 3, and null as None.
std::string text_of(const Json& value);

/// Throws unless it is a whole number, however it is spelled.
std::int64_t integer_in(const Json& value);

/// `text` as a JSON string. Throws if it is not UTF-8.
std::string json_string(const std::string& text);

}  // namespace parton
