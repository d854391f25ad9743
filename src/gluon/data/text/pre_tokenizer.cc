#include "gluon/data/text/pre_tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "gluon/data/text/settings.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {
namespace {

// Steps call each other, so their number bounds the stack.
constexpr std::size_t max_pre_tokenizer_steps = 64;

constexpr std::string_view gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// BERT counts ASCII's symbols, such as $ and +, as punctuation too.
constexpr std::string_view punctuation_characters = R"(\p{P}!-/:-@\[-`{-~)";

Regex split_pattern_of(const Json& step) {
  const Json& pattern = member(step, "pattern", Json::value_t::object);
  if (pattern.contains("String")) return Regex::literal(text_setting(pattern, "String", ""));
  return Regex::from_oniguruma(member(pattern, "Regex", Json::value_t::string).get<std::string>());
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& settings) {
  for_each_step(settings, "pretokenizers", [&](const std::string& type, const Json& step) {
    add_step(type, step);
    require(steps_.size() <= max_pre_tokenizer_steps, "it has more than the limit of {} steps",
            +max_pre_tokenizer_steps);
  });
}

void PreTokenizer::add_step(const std::string& type, const Json& step) {
  const auto keep_only = [&](std::string_view words) {
    steps_.emplace_back(Split{.pattern = Regex(words), .keeps_gaps = false});
  };
  if (type == "ByteLevel") {
    require(!is_byte_level(), "a second ByteLevel is not supported");
    if (flag_setting(step, "add_prefix_space", true)) steps_.emplace_back(AddPrefixSpace{});
    if (flag_setting(step, "use_regex", true)) {
      steps_.emplace_back(Split{Regex::from_oniguruma(gpt2_words)});
    }
    steps_.emplace_back(SpellBytes{});
  } else if (type == "BertPreTokenizer") {
    keep_only(fmt::format(R"([{0}]|[^{0}\p{{White_Space}}]+)", punctuation_characters));
  } else if (type == "Whitespace") {
    keep_only(fmt::format(R"([{0}]+|[^{0}\p{{White_Space}}]+)", word_characters));
  } else if (type == "WhitespaceSplit") {
    keep_only(R"(\P{White_Space}+)");
  } else if (type == "Digits") {
    const bool each_alone = flag_setting(step, "individual_digits", false);
    steps_.emplace_back(Split{Regex(each_alone ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Punctuation") {
    add_split(Regex(fmt::format("[{}]", punctuation_characters)), step);
  } else if (type == "Split") {
    add_split(split_pattern_of(step), step);
  } else {
    refuse_type(type,
                "ByteLevel, BertPreTokenizer, Split, Digits, Punctuation, Whitespace and "
                "WhitespaceSplit");
  }
}

void PreTokenizer::add_split(Regex pattern, const Json& step) {
  const std::string behavior = text_setting(step, "behavior", "Isolated");
  if (behavior == "Isolated") {
    steps_.emplace_back(Split{std::move(pattern)});
  } else if (behavior == "Removed") {
    const bool inverts = flag_setting(step, "invert", false);
    steps_.emplace_back(Split{std::move(pattern), inverts, !inverts});
  } else {
    refuse_type("the behavior " + behavior, "Isolated and Removed");
  }
}

bool PreTokenizer::is_byte_level() const {
  return std::ranges::any_of(
      steps_, [](const auto& step) { return std::holds_alternative<SpellBytes>(step); });
}

void PreTokenizer::run_from(std::size_t step, std::string_view text, WordVisitor visit) const {
  if (text.empty()) return;
  if (step == steps_.size()) return visit(text);
  const auto pass_on = [&](std::string_view part) { run_from(step + 1, part, visit); };

  if (const auto* const split = std::get_if<Split>(&steps_[step])) {
    std::size_t done = 0;
    split->pattern.for_each_match(text, [&](std::size_t start, std::size_t end) {
      if (split->keeps_gaps) pass_on(text.substr(done, start - done));
      if (split->keeps_matches) pass_on(text.substr(start, end - start));
      done = end;
    });
    if (split->keeps_gaps) pass_on(text.substr(done));
  } else if (std::holds_alternative<SpellBytes>(steps_[step])) {
    pass_on(bytes_as_letters(text));
  } else {
    pass_on(std::string(text.starts_with(' ') ? "" : " ").append(text));
  }
}

}  // namespace parton::data
