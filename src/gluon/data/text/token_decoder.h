// A tokenizer's "decoder", which turns tokens back into text.
#pragma once

#include <string>
#include <string_view>

#include "formats/json.h"

namespace parton::data {

class TokenDecoder {
 public:
  explicit TokenDecoder(const Json& settings);

  /// What `token` adds to a text. It may start or end inside a character.
  std::string bytes_of(std::string_view token, bool is_first) const;

 private:
  enum class Kind { spaces, byte_level, word_piece };

  Kind kind_ = Kind::spaces;
  std::string prefix_;
  bool cleans_up_ = false;
};

}  // namespace parton::data
