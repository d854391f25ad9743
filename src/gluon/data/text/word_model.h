// A tokenizer's "model", which turns one word into ids.
#pragma once

#include <memory>
#include <string_view>

#include <parton/tokenizer.h>

#include "gluon/data/text/vocabulary.h"

namespace parton::data {

class WordModel {
 public:
  explicit WordModel(const Json& settings)
      : vocabulary_(member(settings, "vocab", Json::value_t::object)) {}
  virtual ~WordModel() = default;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  virtual void append_ids(std::string_view word, TokenIds& ids) const = 0;

 private:
  Vocabulary vocabulary_;
};

/// Its words must be spelled in the letters that stand for bytes.
std::unique_ptr<WordModel> read_byte_level_bpe(const Json& settings);
std::unique_ptr<WordModel> read_word_piece(const Json& settings);

}  // namespace parton::data
