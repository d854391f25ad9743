// UTF-8, and the spelling of bytes as letters that byte-level vocabularies use.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace parton::data {

/// Throws, naming the first bad byte. The next three functions take only text that has passed.
void require_utf8(std::string_view text);
/// These remove the first or the last character of `text`, which is not empty, and return it.
char32_t take_first(std::string_view& text);
char32_t take_last(std::string_view& text);
std::u32string code_points(std::string_view text);

void append_utf8(std::string& text, char32_t character);
/// Unicode's White_Space.
bool is_white_space(char32_t character);

/// Removes and returns all of `bytes` but an unfinished character at their end. Bytes that cannot
/// become a character are replaced by U+FFFD.
std::string take_whole_characters(std::string& bytes);
inline constexpr char32_t replacement_character = 0xFFFD;

/// The 256 letters that stand for bytes are all below this.
inline constexpr std::size_t byte_letter_limit = 324;
std::string bytes_as_letters(std::string_view bytes);
/// Nothing if a character of `letters` stands for no byte.
std::optional<std::string> letters_as_bytes(std::string_view letters);

}  // namespace parton::data
