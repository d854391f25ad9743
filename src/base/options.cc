#include <algorithm>
#include <ostream>

#include <parton/options.h>

#include "base/error.h"
#include "base/text.h"

namespace parton {
namespace {

template <class Entries>
auto position_of(Entries& entries, std::string_view key) {
  return std::partition_point(entries.begin(), entries.end(), [key](const Options::Entry& entry) {
    return entry.first.compare(key) < 0;
  });
}

template <class T>
T parsed(const std::optional<T>& value, std::string_view key, std::string_view text,
         std::string_view expected) {
  if (!value) fail("'{}' is '{}', but must be {}", key, text, expected);
  return *value;
}

}  // namespace

Options::Options(std::initializer_list<std::pair<std::string, Value>> entries) {
  entries_.reserve(entries.size());
  for (const auto& [key, value] : entries) {
    require(!contains(key), "the key '{}' is given twice", key);
    set(key, value);
  }
}

void Options::set(std::string key, Value value) {
  constexpr std::size_t usual_size = 6;  // Each operator of a graph lists its attributes this way.
  if (entries_.capacity() == 0) entries_.reserve(usual_size);
  const auto position = position_of(entries_, key);
  if (position != entries_.end() && position->first == key) {
    position->second = std::move(value.text);
  } else {
    entries_.emplace(position, std::move(key), std::move(value.text));
  }
}

void Options::erase(std::string_view key) {
  if (contains(key)) entries_.erase(position_of(entries_, key));
}

const std::string* Options::find(std::string_view key) const {
  const auto position = position_of(entries_, key);
  return position != entries_.end() && position->first == key ? &position->second : nullptr;
}

void Options::throw_missing(std::string_view key) const {
  std::vector<std::string> keys;
  for (const Entry& entry : entries_) keys.push_back(entry.first);
  fail("'{}' is required; the keys given are: {}", key, join(keys));
}

std::string Options::spell(float number) { return fmt::format("{}", number); }

std::string Options::spell(double number) { return fmt::format("{}", number); }

void Options::read(std::string_view key, const std::string& text, bool& value) {
  value = parsed(parse_bool(text), key, text, "true or false");
}

void Options::read(std::string_view key, const std::string& text, double& value) {
  value = parsed(parse_real(text), key, text, "a number");
}

void Options::read(std::string_view key, const std::string& text, float& value) {
  value = static_cast<float>(parsed(parse_real(text), key, text, "a number"));
}

void Options::read(std::string_view /*key*/, const std::string& text, std::string& value) {
  value = text;
}

void Options::read(std::string_view key, const std::string& text, Shape& value) {
  if (trim(text) == "None") {
    value = Shape::unknown();
    return;
  }
  value = {};
  for (const std::string_view item : tuple_items(text)) {
    value.push_back(parsed(parse_integer(item), key, text, "a tuple of integers"));
  }
}

void Options::read(std::string_view key, const std::string& text, DType& value) {
  value = with_context([&] { return fmt::format("'{}'", key); }, [&] { return parse_dtype(text); });
}

std::int64_t Options::read_integer(std::string_view key, const std::string& text, std::int64_t low,
                                   std::uint64_t high) {
  const std::int64_t value = parsed(parse_integer(text), key, text, "an integer");
  require(value >= low && std::cmp_less_equal(value, high), "'{}' is {}, but must be from {} to {}",
          key, value, low, high);
  return value;
}

std::string to_string(const Options& options) {
  std::string text;
  for (const auto& [key, value] : options) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", key, value);
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const Options& options) {
  return out << to_string(options);
}

}  // namespace parton
