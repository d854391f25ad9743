#include <array>
#include <cstdint>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "gluon/data/text/unicode.h"
#include "gluon/data/text/word_model.h"

namespace parton::data {
namespace {

class ByteLevelBpe final : public WordModel {
 public:
  explicit ByteLevelBpe(const Json& settings)
      : WordModel(settings),
        fuses_unknown_(flag_setting(settings, "fuse_unk", false)),
        prefers_whole_words_(flag_setting(settings, "ignore_merges", false)) {
    const Json& dropout = setting(settings, "dropout");
    require(dropout.is_null() || dropout == 0, "\"dropout\" is not supported; set it to null");
    require(!flag_setting(settings, "byte_fallback", false), "\"byte_fallback\" is not supported");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      require(text_setting(settings, key, "").empty(), "\"{}\" is not supported for BPE", key);
    }
    if (!setting(settings, "unk_token").is_null()) {
      unknown_ = vocabulary().at(text_setting(settings, "unk_token", ""), "the unk_token");
    }
    for (char32_t letter = 0; letter < byte_letter_limit; ++letter) {
      std::string token;
      append_utf8(token, letter);
      letter_ids_[letter] = vocabulary().find(token).value_or(none);
    }
    std::int32_t rank = 0;
    for (const Json& merge : member(settings, "merges", Json::value_t::array)) {
      add_merge(merge, rank++);
    }
  }

  void append_ids(std::string_view word, TokenIds& ids) const override {
    if (const auto id = prefers_whole_words_ ? vocabulary().find(word) : std::nullopt) {
      return ids.push_back(*id);
    }
    std::vector<Piece> pieces = letters_of(word);
    apply_merges(pieces);
    for (const Piece& piece : pieces) {
      if (piece.id != none) ids.push_back(piece.id);
    }
  }

 private:
  static constexpr TokenId none = -1;

  struct Merge {
    std::int32_t rank;
    TokenId result;
  };
  // A link of a list. One that was merged into the piece before it has the id `none`.
  struct Piece {
    TokenId id;
    std::int64_t previous;
    std::int64_t next;
  };

  static std::uint64_t pair_key(std::uint32_t left, std::uint32_t right) {
    return std::uint64_t{left} << 32 | right;
  }

  // Older files spell a merge "a b", and newer ones ["a", "b"].
  void add_merge(const Json& merge, std::int32_t rank) {
    std::string left;
    std::string right;
    if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
      merge[0].get_to(left);
      merge[1].get_to(right);
    } else {
      const std::string line = merge.is_string() ? merge.get<std::string>() : "";
      if (line.starts_with("#version")) return;
      const std::size_t space = line.find(' ');
      if (space == line.npos) fail("the merge {} is not two tokens", merge.dump());
      left = line.substr(0, space);
      right = line.substr(space + 1);
    }
    const auto id = [&](const std::string& token) {
      return vocabulary().at(token, "a merge's token");
    };
    merges_[pair_key(id(left), id(right))] = {rank, id(left + right)};
  }

  // As in `tokenizers`, a byte that has no token is dropped unless there is an unk_token.
  std::vector<Piece> letters_of(std::string_view word) const {
    std::vector<Piece> pieces;
    pieces.reserve(word.size());
    for (bool follows_unknown = false; !word.empty();) {
      const TokenId id = letter_ids_.at(take_first(word));
      const bool is_dropped =
          id == none && (unknown_ == none || (fuses_unknown_ && follows_unknown));
      const std::int64_t place = std::ssize(pieces);
      if (!is_dropped) pieces.push_back({id == none ? unknown_ : id, place - 1, place + 1});
      follows_unknown = id == none;
    }
    return pieces;
  }

  // The lowest rank goes first, and of those the leftmost. A heap keeps a long word at n log n.
  void apply_merges(std::vector<Piece>& pieces) const {
    const std::int64_t end = std::ssize(pieces);
    const auto merge_at = [&](std::int64_t place) -> const Merge* {
      if (place < 0 || pieces[place].id == none || pieces[place].next == end) return nullptr;
      const auto found = merges_.find(pair_key(pieces[place].id, pieces[pieces[place].next].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::tuple<std::int32_t, std::int64_t, TokenId>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](std::int64_t place) {
      if (const Merge* merge = merge_at(place))
        candidates.emplace(merge->rank, place, merge->result);
    };

    for (std::int64_t place = 0; place < end; ++place) offer(place);
    while (!candidates.empty()) {
      const auto [rank, place, result] = candidates.top();
      candidates.pop();
      const Merge* const merge = merge_at(place);
      if (merge == nullptr || merge->result != result) continue;  // A neighbor has changed since.
      Piece& left = pieces[place];
      Piece& right = pieces[left.next];
      left.id = result;
      left.next = right.next;
      right.id = none;
      if (left.next != end) pieces[left.next].previous = place;
      offer(left.previous);
      offer(place);
    }
  }

  bool fuses_unknown_;
  bool prefers_whole_words_;
  TokenId unknown_ = none;
  std::array<TokenId, byte_letter_limit> letter_ids_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace

std::unique_ptr<WordModel> read_byte_level_bpe(const Json& settings) {
  return std::make_unique<ByteLevelBpe>(settings);
}

}  // namespace parton::data
