// Parsing of values as MXNet and Python spell them. None of it depends on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace parton {

/// Only ASCII letters change.
std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
/// Removes a leading UTF-8 byte order mark.
std::string_view without_byte_order_mark(std::string_view text);
/// The trimmed parts between separators, without a last one that is empty.
std::vector<std::string_view> split(std::string_view text, char separator);
/// Replaces each occurrence of `from`, which must not be empty, from left to right.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Takes Python 2's "3L" too.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);
std::optional<bool> parse_bool(std::string_view text);
/// The items of "(a, b)", "[a, b]", "(a,)" or a bare "a".
std::vector<std::string_view> tuple_items(std::string_view text);

/// Whether `key` has the form `__key__`, which operators ignore.
bool is_hidden_key(std::string_view key);

}  // namespace parton
