#include "gluon/data/text/unicode.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include <utf8proc.h>

#include "base/error.h"

namespace parton::data {
namespace {

// The length of the character that starts `text`, or a negative number if none does.
std::ptrdiff_t read_character(std::string_view text, std::int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()), std::ssize(text),
                          &character);
}

bool is_continuation(char byte) { return static_cast<unsigned char>(byte) >> 6 == 2; }

// How many of the first bytes of `bytes` more bytes could make into a character.
std::size_t unfinished_length(std::string_view bytes) {
  for (std::size_t length = std::min<std::size_t>(bytes.size(), 3); length > 0; --length) {
    // Some first bytes allow only low second bytes, and others only high ones.
    for (const char filler : {'\x80', '\xBF'}) {
      std::int32_t unused;
      const std::string filled = std::string(bytes.substr(0, length)).append(3, filler);
      if (read_character(filled, unused) > static_cast<std::ptrdiff_t>(length)) return length;
    }
  }
  return 0;
}

// A visible Latin-1 character stands for itself, and the other bytes are numbered from 256.
struct ByteAlphabet {
  std::array<char32_t, 256> letter_of{};
  std::array<int, byte_letter_limit> byte_of{};

  constexpr ByteAlphabet() {
    byte_of.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letter_of[byte] = is_visible ? byte : spare++;
      byte_of[letter_of[byte]] = byte;
    }
  }
};
constexpr ByteAlphabet byte_alphabet;

}  // namespace

void require_utf8(std::string_view text) {
  for (std::size_t offset = 0; offset < text.size();) {
    std::int32_t unused;
    const std::ptrdiff_t length = read_character(text.substr(offset), unused);
    require(length > 0, "the text is not UTF-8: byte 0x{:02X} at offset {} starts no character",
            static_cast<unsigned char>(text[offset]), offset);
    offset += length;
  }
}

char32_t take_first(std::string_view& text) {
  std::int32_t character;
  text.remove_prefix(read_character(text, character));
  return character;
}

char32_t take_last(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return take_first(last);
}

std::u32string code_points(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) characters += take_first(text);
  return characters;
}

void append_utf8(std::string& text, char32_t character) {
  std::array<std::uint8_t, 4> bytes;
  const auto length = utf8proc_encode_char(character, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

bool is_white_space(char32_t character) {
  const auto category = utf8proc_category(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string take_whole_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    std::int32_t character;
    if (const std::ptrdiff_t length = read_character(rest, character); length > 0) {
      text += rest.substr(0, length);
      rest.remove_prefix(length);
      continue;
    }
    const std::size_t unfinished = unfinished_length(rest);
    if (unfinished == rest.size()) break;
    append_utf8(text, replacement_character);
    rest.remove_prefix(std::max<std::size_t>(unfinished, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string bytes_as_letters(std::string_view bytes) {
  std::string letters;
  for (const unsigned char byte : bytes) append_utf8(letters, byte_alphabet.letter_of[byte]);
  return letters;
}

std::optional<std::string> letters_as_bytes(std::string_view letters) {
  std::string bytes;
  while (!letters.empty()) {
    const char32_t letter = take_first(letters);
    if (letter >= byte_letter_limit || byte_alphabet.byte_of[letter] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_alphabet.byte_of[letter]);
  }
  return bytes;
}

}  // namespace parton::data
