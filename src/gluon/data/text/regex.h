// The regular expressions of tokenizer files, run by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include <parton/function_ref.h>

struct pcre2_real_code_8;

namespace parton::data {

/// What `\w` matches in `tokenizers`' own patterns, for use between brackets.
inline constexpr std::string_view word_characters =
    R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

/// Threads may share it.
class Regex {
 public:
  /// `pattern` has PCRE2's syntax. Throws if it is malformed, or can match no text at all.
  explicit Regex(std::string_view pattern);
  /// Files are written for Oniguruma. Throws for syntax that PCRE2 might read another way.
  static Regex from_oniguruma(std::string_view pattern);
  static Regex literal(std::string_view text);

  /// `text` must be valid UTF-8, which is not checked again.
  void for_each_match(std::string_view text,
                      FunctionRef<void(std::size_t start, std::size_t end)> visit) const;

 private:
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace parton::data
