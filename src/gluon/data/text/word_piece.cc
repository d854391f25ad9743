#include <cstddef>
#include <cstdint>
#include <string>

#include "gluon/data/text/unicode.h"
#include "gluon/data/text/word_model.h"

namespace parton::data {
namespace {

class WordPiece final : public WordModel {
 public:
  explicit WordPiece(const Json& settings)
      : WordModel(settings),
        prefix_(text_setting(settings, "continuing_subword_prefix", "##")),
        unknown_(vocabulary().at(text_setting(settings, "unk_token", "[UNK]"), "the unk_token")) {
    const Json& limit = setting(settings, "max_input_chars_per_word");
    if (!limit.is_null()) max_characters_ = integer_in(limit);
    require(max_characters_ >= 0, "\"max_input_chars_per_word\" is negative");
  }

  void append_ids(std::string_view word, TokenIds& ids) const override {
    const std::size_t start = ids.size();
    if (std::ssize(code_points(word)) <= max_characters_ && append_pieces(word, ids)) return;
    ids.resize(start);
    ids.push_back(unknown_);
  }

 private:
  // Takes the longest token each time. Returns whether the tokens cover the word.
  bool append_pieces(std::string_view word, TokenIds& ids) const {
    std::string candidate;
    for (std::string_view prefix; !word.empty(); prefix = prefix_) {
      // A candidate that ends inside a character is no token, so it may shrink by bytes.
      candidate.assign(prefix).append(word.substr(0, vocabulary().longest()));
      for (;; candidate.pop_back()) {
        if (candidate.size() == prefix.size()) return false;
        if (const auto id = vocabulary().find(candidate)) {
          ids.push_back(*id);
          break;
        }
      }
      word.remove_prefix(candidate.size() - prefix.size());
    }
    return true;
  }

  std::string prefix_;
  TokenId unknown_;
  std::int64_t max_characters_ = 100;
};

}  // namespace

std::unique_ptr<WordModel> read_word_piece(const Json& settings) {
  return std::make_unique<WordPiece>(settings);
}

}  // namespace parton::data
