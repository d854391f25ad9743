#include "gluon/data/text/token_decoder.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "gluon/data/text/settings.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {
namespace {

// `tokenizers` applies these to one token at a time, which is what lets text be streamed.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> word_piece_cleanups{
    {{" .", "."},
     {" ?", "?"},
     {" !", "!"},
     {" ,", ","},
     {" ' ", "'"},
     {" n't", "n't"},
     {" 'm", "'m"},
     {" do not", " don't"},
     {" 's", "'s"},
     {" 've", "'ve"},
     {" 're", "'re"}}};

}  // namespace

TokenDecoder::TokenDecoder(const Json& settings) {
  for_each_step(settings, "decoders", [&](const std::string& type, const Json& step) {
    require(kind_ == Kind::spaces, "{} after another decoder is not supported", type);
    if (type == "ByteLevel") {
      kind_ = Kind::byte_level;
    } else if (type == "WordPiece") {
      kind_ = Kind::word_piece;
      prefix_ = text_setting(step, "prefix", "##");
      cleans_up_ = flag_setting(step, "cleanup", true);
    } else {
      refuse_type(type, "ByteLevel and WordPiece");
    }
  });
}

std::string TokenDecoder::bytes_of(std::string_view token, bool is_first) const {
  // An added token may be spelled in any characters.
  if (kind_ == Kind::byte_level) return letters_as_bytes(token).value_or(std::string(token));
  std::string text(token);
  if (!is_first) {
    const bool continues = kind_ == Kind::word_piece && token.starts_with(prefix_);
    text = continues ? text.substr(prefix_.size()) : " " + text;
  }
  if (cleans_up_) {
    for (const auto& [from, to] : word_piece_cleanups) text = replace_all(text, from, to);
  }
  return text;
}

}  // namespace parton::data
