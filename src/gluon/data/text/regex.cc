#include "gluon/data/text/regex.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {
namespace {

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

template <class T>
std::unique_ptr<T, void (*)(T*)> pcre2_owned(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

// Anchors, back-references, nested classes, \w, \h, scripts and most flags differ between the two
// libraries, so only syntax that is known to agree passes.
const Regex& portable_syntax() {
  static const std::string escape =
      R"(\\ (?: [sSdDrntf] | [pP]\{[CLMNPSZ][a-z]?\} | [^[:alnum:]] ))";
  static const Regex syntax("(?x)" + escape + R"(
      | \[ \^?+ (?: [^][\\&] | &(?!&) | )" +
                            escape + R"( )++ \]
      | \( (?: \?(?: i?: | <?[=!] | > ) | (?![?*]) )
      | \{ \d+ (?: ,\d* )? \} (?![+?])
      | [^[\\({^$])");
  return syntax;
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* const code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr);
  if (code == nullptr) fail("the pattern is malformed: {}", pcre2_message(error));
  code_ = pcre2_owned(code, pcre2_code_free);
  std::uint32_t matches_nothing = 0;
  pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
  require(matches_nothing == 0, "a pattern that can match an empty text is not supported");
  // Where the system forbids generated code, this fails and the interpreter runs the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

Regex Regex::from_oniguruma(std::string_view pattern) {
  std::size_t checked = 0;
  portable_syntax().for_each_match(pattern, [&](std::size_t start, std::size_t end) {
    if (start == checked) checked = end;
  });
  require(checked == pattern.size(), "the pattern has syntax that is not supported, at '{}'",
          pattern.substr(checked, 20));

  std::string translated;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view item = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    // PCRE2's \s also takes U+180E, which Unicode no longer counts as a space.
    translated += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    i += item.size() - 1;
  }
  return Regex(translated);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (const std::uint32_t character : code_points(text)) {
    pattern += fmt::format("\\x{{{:x}}}", character);
  }
  return Regex(pattern);
}

void Regex::for_each_match(std::string_view text,
                           FunctionRef<void(std::size_t start, std::size_t end)> visit) const {
  const auto match = pcre2_owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = pcre2_owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Backing out of a run of spaces takes steps in proportion to it, which a fixed limit would stop.
  pcre2_set_match_limit(context.get(),
                        std::min<std::uint64_t>(1'000'000 + 32 * text.size(), UINT32_MAX));
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
  for (std::size_t start = 0; start < text.size(); start = bounds[1]) {
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    if (result < 0) fail("the tokenizer's pattern fails on this text: {}", pcre2_message(result));
    visit(bounds[0], bounds[1]);
  }
}

}  // namespace parton::data
