// The parts of a tokenizer.json, and the way of text through them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "gluon/data/text/added_tokens.h"
#include "gluon/data/text/normalizer.h"
#include "gluon/data/text/post_processor.h"
#include "gluon/data/text/pre_tokenizer.h"
#include "gluon/data/text/token_decoder.h"
#include "gluon/data/text/word_model.h"

namespace parton::data {

struct TextPipeline {
  explicit TextPipeline(const Json& file);

  /// The ids of valid UTF-8, without the post-processor's.
  TokenIds encode(std::string_view text, bool matches_special) const;
  std::optional<TokenId> id_of(std::string_view token) const;
  /// Null if no token has that id.
  const std::string* token_of(std::int64_t id) const;

  // The model is read first, since its kind is the best reason to give for refusing a file.
  std::unique_ptr<const WordModel> model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  TokenDecoder decoder;
  TokenId padding_id = 0;
};

}  // namespace parton::data
