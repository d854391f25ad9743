// Keyword arguments.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <parton/shape.h>

namespace parton {

/// Keyword arguments: operator attributes, backend options, optimizer settings.
/// Values are kept as text, as MXNet spells them. Iteration is in the order of the keys.
class PARTON_API Options {
 public:
  /// From bool, any number, text, Shape, DType, or an optional of one of those ("None" if empty).
  struct Value {
    template <class T>
    Value(T value) : text(spell(value)) {}
    std::string text;
  };
  using Entry = std::pair<std::string, std::string>;

  Options() = default;
  /// Throws if a key is given twice.
  Options(std::initializer_list<std::pair<std::string, Value>> entries);

  bool contains(std::string_view key) const { return find(key) != nullptr; }
  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }

  /// The value as a `T`, or `fallback` if the key is absent. Throws if the text is not a `T`.
  template <class T>
  T get(std::string_view key, T fallback) const {
    if (const std::string* text = find(key)) read(key, *text, fallback);
    return fallback;
  }
  std::string get(std::string_view key, const char* fallback) const {
    return get<std::string>(key, fallback);
  }
  /// The value as a `T`. Throws if the key is absent.
  template <class T>
  T get(std::string_view key) const {
    if (!contains(key)) throw_missing(key);
    return get<T>(key, T{});
  }

  /// Adds the key, or replaces its value.
  void set(std::string key, Value value);
  /// Does nothing if the key is absent.
  void erase(std::string_view key);

  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }
  bool operator==(const Options& other) const = default;

 private:
  const std::string* find(std::string_view key) const;
  [[noreturn]] void throw_missing(std::string_view key) const;

  static std::string spell(std::string_view text) { return std::string(text); }
  static std::string spell(const Shape& shape) { return to_string(shape); }
  static std::string spell(DType dtype) { return to_string(dtype); }
  static std::string spell(float number);
  static std::string spell(double number);
  static std::string spell(long double number) { return spell(static_cast<double>(number)); }
  template <std::integral T>
  static std::string spell(T number) {
    if constexpr (std::same_as<T, bool>) {
      return number ? "True" : "False";
    } else {
      return std::to_string(number);
    }
  }
  template <class T>
  static std::string spell(const std::optional<T>& value) {
    return value ? spell(*value) : "None";
  }

  static void read(std::string_view key, const std::string& text, bool& value);
  static void read(std::string_view key, const std::string& text, double& value);
  static void read(std::string_view key, const std::string& text, float& value);
  static void read(std::string_view key, const std::string& text, std::string& value);
  static void read(std::string_view key, const std::string& text, Shape& value);
  static void read(std::string_view key, const std::string& text, DType& value);
  static std::int64_t read_integer(std::string_view key, const std::string& text, std::int64_t low,
                                   std::uint64_t high);
  template <std::integral T>
  static void read(std::string_view key, const std::string& text, T& value) {
    using Limits = std::numeric_limits<T>;
    value = static_cast<T>(read_integer(key, text, Limits::min(), Limits::max()));
  }
  template <class T>
  static void read(std::string_view key, const std::string& text, std::optional<T>& value) {
    value.reset();
    if (text != "None" && text != "none") read(key, text, value.emplace());
  }

  std::vector<Entry> entries_;  // Sorted by key.
};

/// Such as "kernel=(3, 3), no_bias=True".
PARTON_API std::string to_string(const Options& options);
PARTON_API std::ostream& operator<<(std::ostream& out, const Options& options);

}  // namespace parton
