#include "gluon/data/text/normalizer.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include <utf8proc.h>

#include "gluon/data/text/settings.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {
namespace {

int combining_class(char32_t c) { return utf8proc_get_property(c)->combining_class; }

// Not utf8proc_decompose, whose sort takes quadratic time on a long run of marks.
template <int options>
void decompose_text(std::u32string& text) {
  std::u32string parts;
  for (const char32_t c : text) {
    std::array<std::int32_t, 32> buffer;  // The longest decomposition, of U+FDFA, has 18.
    const auto count = utf8proc_decompose_char(c, buffer.data(), buffer.size(),
                                               static_cast<utf8proc_option_t>(options), nullptr);
    for (int i = 0; i < count; ++i) parts += static_cast<char32_t>(buffer[i]);
  }
  for (auto marks = parts.begin(); marks != parts.end();) {
    const auto end = std::ranges::find(marks, parts.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == parts.end() ? end : end + 1;
  }
  text = std::move(parts);
}
constexpr auto decompose_canonically = decompose_text<UTF8PROC_DECOMPOSE>;
constexpr auto decompose_compatibly = decompose_text<+UTF8PROC_DECOMPOSE | +UTF8PROC_COMPAT>;

void compose_text(std::u32string& text) {
  std::vector<std::int32_t> parts(text.begin(), text.end());
  text.clear();
  for (auto start = parts.begin(); start != parts.end();) {
    // utf8proc 2.8 drops this vowel after a Hangul syllable, so it starts a call of its own.
    const auto end = std::find(start + 1, parts.end(), 0x11A7);
    const auto count = utf8proc_normalize_utf32(
        &*start, end - start, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    text.append(start, start + count);
    start = end;
  }
}

void lower_text(std::u32string& text) {
  std::u32string lowered;
  for (const char32_t c : text) {
    lowered += static_cast<char32_t>(utf8proc_tolower(c));
    if (c == U'\u0130') lowered += U'\u0307';  // The one capital that becomes two characters.
  }
  text = std::move(lowered);
}

template <utf8proc_category_t... categories>
void remove_categories(std::u32string& text) {
  std::erase_if(text, [](char32_t c) { return ((utf8proc_category(c) == categories) || ...); });
}

void clean_text(std::u32string& text) {
  std::ranges::replace_if(
      text, [](char32_t c) { return c == '\t' || c == '\n' || c == '\r'; }, U' ');
  remove_categories<UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CF, UTF8PROC_CATEGORY_CO>(text);
  std::erase(text, replacement_character);
  std::ranges::replace_if(text, is_white_space, U' ');
}

void space_ideographs(std::u32string& text) {
  // As `tokenizers` has them: its last block but one starts 256 after Unicode's extension E.
  static constexpr std::array<std::pair<char32_t, char32_t>, 7> blocks{{{0x3400, 0x4DBF},
                                                                        {0x4E00, 0x9FFF},
                                                                        {0xF900, 0xFAFF},
                                                                        {0x20000, 0x2A6DF},
                                                                        {0x2A700, 0x2B81F},
                                                                        {0x2B920, 0x2CEAF},
                                                                        {0x2F800, 0x2FA1F}}};
  std::u32string spaced;
  for (const char32_t c : text) {
    const auto holds = [c](const auto& block) { return c >= block.first && c <= block.second; };
    if (std::ranges::any_of(blocks, holds)) {
      spaced += {U' ', c, U' '};
    } else {
      spaced += c;
    }
  }
  text = std::move(spaced);
}

}  // namespace

Normalizer::Normalizer(const Json& settings) {
  for_each_step(settings, "normalizers", [&](const std::string& type, const Json& step) {
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps_.push_back(type[2] == 'K' ? decompose_compatibly : decompose_canonically);
      if (type.back() == 'C') steps_.push_back(compose_text);
    } else if (type == "Lowercase") {
      steps_.push_back(lower_text);
    } else if (type == "StripAccents") {
      steps_.push_back(
          remove_categories<UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MC, UTF8PROC_CATEGORY_ME>);
    } else if (type == "BertNormalizer") {
      const bool lowers = flag_setting(step, "lowercase", true);
      if (flag_setting(step, "clean_text", true)) steps_.push_back(clean_text);
      if (flag_setting(step, "handle_chinese_chars", true)) steps_.push_back(space_ideographs);
      if (flag_setting(step, "strip_accents", lowers)) {
        steps_.push_back(decompose_canonically);
        steps_.push_back(remove_categories<UTF8PROC_CATEGORY_MN>);
      }
      if (lowers) steps_.push_back(lower_text);
    } else {
      refuse_type(type, "BertNormalizer, NFC, NFD, NFKC, NFKD, Lowercase and StripAccents");
    }
  });
}

std::string Normalizer::operator()(std::string_view text) const {
  if (steps_.empty()) return std::string(text);
  std::u32string characters = code_points(text);
  for (const auto step : steps_) step(characters);
  std::string normalized;
  for (const char32_t c : characters) append_utf8(normalized, c);
  return normalized;
}

}  // namespace parton::data
