#include "gluon/data/text/added_tokens.h"

#include <algorithm>

#include "gluon/data/text/regex.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {
namespace {

bool is_word_character(char32_t character) {
  static const Regex word(fmt::format("[{}]", word_characters));
  std::string text;
  append_utf8(text, character);
  bool matches = false;
  word.for_each_match(text, [&](std::size_t, std::size_t) { matches = true; });
  return matches;
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(take_last(before))) ||
         (!after.empty() && is_word_character(take_first(after)));
}

// `text` without the white space that `take` finds at one end.
std::string_view without_space(std::string_view text, char32_t (*take)(std::string_view&)) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(take(rest));) text = rest;
  return text;
}

}  // namespace

void TokenFinder::add(std::string_view content, const AddedToken& token) {
  std::size_t node = 0;
  for (const char byte : content) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  if (!nodes_[node].token) nodes_[node].token = token;
}

TokenFinder::Match TokenFinder::longest_at_start(std::string_view text) const {
  Match match;
  const TrieNode* node = nodes_.data();
  for (std::size_t length = 1; length <= text.size(); ++length) {
    const auto child = node->children.find(text[length - 1]);
    if (child == node->children.end()) break;
    node = &nodes_[child->second];
    if (const auto& token = node->token) match = {&*token, length};
  }
  return match;
}

void TokenFinder::split(std::string_view text, bool matches_special, TokenIds& ids,
                        FunctionRef<void(std::string_view between)> visit) const {
  std::size_t done = 0;
  std::size_t end_of_space = 0;  // Kept, so that a long run of spaces is crossed only once.
  for (std::size_t next = 0; next < text.size();) {
    const std::size_t start = next;
    const auto [token, length] = longest_at_start(text.substr(start));
    next += std::max<std::size_t>(length, 1);
    if (token == nullptr || (token->is_special && !matches_special)) continue;
    if (token->is_single_word && touches_word(text.substr(0, start), text.substr(next))) continue;

    if (start > done) {
      const std::string_view between = text.substr(done, start - done);
      visit(token->strips_left ? without_space(between, take_last) : between);
    }
    if (token->strips_right && next > end_of_space) {
      end_of_space = text.size() - without_space(text.substr(next), take_first).size();
    }
    const std::size_t end = token->strips_right ? end_of_space : next;
    // A token of spaces may lie within those that the token before it has taken.
    if (!token->strips_left || end > done) ids.push_back(token->id);
    done = end;
  }
  visit(text.substr(done));
}

AddedTokens::AddedTokens(const Json& list, const Vocabulary& model, const Normalizer& normalize) {
  require(list.is_null() || list.is_array(), "it is of type {}, expected array", list.type_name());
  for (const Json& entry : list) {
    const auto content = member(entry, "content", Json::value_t::string).get<std::string>();
    if (content.empty()) continue;
    require(!vocabulary.find(content), "'{}' is listed twice", content);
    const AddedToken token{.id = token_id_in(setting(entry, "id")),
                           .is_special = flag_setting(entry, "special", false),
                           .is_single_word = flag_setting(entry, "single_word", false),
                           .strips_left = flag_setting(entry, "lstrip", false),
                           .strips_right = flag_setting(entry, "rstrip", false)};
    // `tokenizers` numbers them anew, so with another id it is unclear what the model has learned.
    const TokenId due =
        model.find(content).value_or(std::max(model.count(), vocabulary.id_limit()));
    require(token.id == due, "'{}' has the id {}, but its place in the vocabulary is {}", content,
            token.id, due);

    vocabulary.add(content, token.id);
    if (token.is_special) special_ids.insert(token.id);
    if (flag_setting(entry, "normalized", !token.is_special)) {
      const std::string normalized = normalize(content);
      vocabulary.decode_as(token.id, normalized);
      in_normalized_text.add(normalized, token);
    } else {
      in_raw_text.add(content, token);
    }
  }
}

}  // namespace parton::data
