// A tokenizer's "added_tokens", which are found in the text before it is cut into words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include <parton/function_ref.h>
#include <parton/tokenizer.h>

#include "gluon/data/text/normalizer.h"
#include "gluon/data/text/vocabulary.h"

namespace parton::data {

struct AddedToken {
  TokenId id;
  bool is_special;
  bool is_single_word;
  bool strips_left;
  bool strips_right;
};

/// Finds the leftmost token, and of those the longest, again and again.
class TokenFinder {
 public:
  void add(std::string_view content, const AddedToken& token);
  /// Appends the id of each token, and visits the text between tokens, in order.
  void split(std::string_view text, bool matches_special, TokenIds& ids,
             FunctionRef<void(std::string_view between)> visit) const;

 private:
  struct TrieNode {
    std::map<char, std::size_t> children;
    std::optional<AddedToken> token;
  };
  struct Match {
    const AddedToken* token = nullptr;
    std::size_t length = 0;
  };

  Match longest_at_start(std::string_view text) const;

  std::vector<TrieNode> nodes_ = std::vector<TrieNode>(1);
};

struct AddedTokens {
  AddedTokens(const Json& list, const Vocabulary& model, const Normalizer& normalize);

  Vocabulary vocabulary;
  std::unordered_set<std::int64_t> special_ids;
  TokenFinder in_raw_text;
  TokenFinder in_normalized_text;
};

}  // namespace parton::data
