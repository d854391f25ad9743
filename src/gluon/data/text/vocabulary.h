// Tokens by their ids, and ids by their tokens.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/error.h"
#include "gluon/data/text/settings.h"

namespace parton::data {

class Vocabulary {
 public:
  Vocabulary() = default;
  /// From an object of tokens and their ids.
  explicit Vocabulary(const Json& ids) {
    for (const auto& [token, id] : ids.items()) add(token, token_id_in(id));
  }

  void add(const std::string& token, TokenId id) {
    ids_[token] = id;
    tokens_[id] = token;
    id_limit_ = std::max(id_limit_, id + 1);
    longest_ = std::max(longest_, token.size());
  }
  /// Changes what token_of() gives, and not what find() takes.
  void decode_as(TokenId id, const std::string& text) { tokens_[id] = text; }

  std::optional<TokenId> find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  /// `role` says in the error what needs the token.
  TokenId at(std::string_view token, std::string_view role) const {
    if (const auto id = find(token)) return *id;
    fail("{} '{}' is not in the vocabulary", role, token);
  }
  /// Null if no token has that id.
  const std::string* token_of(std::int64_t id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? nullptr : &found->second;
  }

  TokenId count() const { return ids_.size(); }
  TokenId id_limit() const { return id_limit_; }
  /// In bytes.
  std::size_t longest() const { return longest_; }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, TokenId, Hash, std::equal_to<>> ids_;
  std::unordered_map<std::int64_t, std::string> tokens_;
  TokenId id_limit_ = 0;
  std::size_t longest_ = 0;
};

}  // namespace parton::data
