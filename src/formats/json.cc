#include "formats/json.h"

#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

namespace parton {
namespace {

constexpr int max_depth = 128;
constexpr std::int64_t max_values = 16'000'000;
constexpr std::int64_t max_nodes = 1'000'000;

}  // namespace

// The library's own way to limit depth, a callback, takes quadratic time on long lists.
void JsonParser::scan(std::string_view text) {
  require(text.size() <= max_json_bytes, "its JSON is longer than the limit of {} bytes",
          +max_json_bytes);
  std::int64_t depth = 0;
  char last_mark = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    }
    if (c == ']' || c == '}') --depth;
    if (c == ':') last_mark = c;
    if (c != '[' && c != '{' && c != ',') continue;
    depth += c == ',' ? 0 : 1;
    // In the formats that are read, only nodes and their graphs are objects in a list.
    nodes_ += c == '{' && (last_mark == '[' || last_mark == ',') ? 1 : 0;
    last_mark = c;
    require(depth <= max_depth, "its JSON is nested more than {} deep", +max_depth);
    require(nodes_ <= max_nodes, "it has more than the limit of {} nodes", +max_nodes);
    require(++values_ <= max_values, "its JSON has more than the limit of {} values", +max_values);
  }
}

Json JsonParser::parse(std::string_view text) {
  scan(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const auto* const syntax = dynamic_cast<const Json::parse_error*>(&error);
    require(syntax == nullptr || syntax->byte <= text.size(),
            "it is cut short, and so not valid JSON: it ends after {} bytes", text.size());
    std::string_view reason = error.what();
    reason = reason.substr(reason.find("] ") + 2);
    fail("it is not valid JSON: {}", reason.substr(0, reason.find("; last read")));
  }
}

const Json& member(const Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  require(found != object.end(), "\"{}\" is missing", key);
  if (found->type() != type) {
    fail("\"{}\" is of type {}, expected {}", key, found->type_name(), Json(type).type_name());
  }
  return *found;
}

std::string text_of(const Json& value) {
  if (value.is_null()) return "None";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (!value.is_array() || value.empty() || value[0].is_string()) return value.dump();
  std::string text;
  for (const Json& item : value) text += (text.empty() ? "[" : ",") + text_of(item);
  return text + "]";
}

std::int64_t integer_in(const Json& value) {
  if (value.is_number_integer()) return value.get<std::int64_t>();
  const double number = parse_real(text_of(value)).value_or(NAN);
  if (number != std::trunc(number)) fail("{} is not a whole number", value.dump());
  return convert<std::int64_t>(number);
}

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::exception&) {
    fail("the name '{}' is not valid UTF-8, so JSON cannot hold it", text);
  }
}

}  // namespace parton
