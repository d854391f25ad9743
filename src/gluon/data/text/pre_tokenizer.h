// A tokenizer's "pre_tokenizer": it cuts text into words, and no token spans two of those.
#pragma once

#include <cstddef>
#include <string_view>
#include <variant>
#include <vector>

#include <parton/function_ref.h>

#include "formats/json.h"
#include "gluon/data/text/regex.h"

namespace parton::data {

class PreTokenizer {
 public:
  using WordVisitor = FunctionRef<void(std::string_view word)>;

  explicit PreTokenizer(const Json& settings);

  /// Whether words are spelled in the letters that stand for bytes.
  bool is_byte_level() const;
  /// No word is empty.
  void for_each_word(std::string_view text, WordVisitor visit) const { run_from(0, text, visit); }

 private:
  struct Split {
    Regex pattern;
    bool keeps_matches = true;
    bool keeps_gaps = true;
  };
  struct AddPrefixSpace {};
  struct SpellBytes {};

  void add_step(const std::string& type, const Json& step);
  void add_split(Regex pattern, const Json& step);
  void run_from(std::size_t step, std::string_view text, WordVisitor visit) const;

  std::vector<std::variant<Split, AddPrefixSpace, SpellBytes>> steps_;
};

}  // namespace parton::data
