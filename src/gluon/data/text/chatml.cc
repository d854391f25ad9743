// A template is reduced to an outline: its tags in one spelling, without the branches that only
// tools reach. It is recognized if that equals the outline of a form that is listed here.
#include "gluon/data/text/chatml.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace parton::data {
namespace {

// In these forms, @ stands for the default system message.
constexpr std::string_view chatml_turn =
    "{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}";
constexpr std::string_view chatml_default_turn = "{{ '<|im_start|>system\n@<|im_end|>\n' }}";
constexpr std::string_view chatml_prompt =
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";
// It holds for each message but a system message at the start.
constexpr std::string_view chatml_if_plain_message =
    "{% if (message.role == 'user') or (message.role == 'system' and not loop.first) or "
    "(message.role == 'assistant' and not message.tool_calls) %}";

std::array<std::string, 3> chatml_forms() {
  const std::string loop = "{% for message in messages %}";
  const std::string turn(chatml_turn);
  const std::string default_turn(chatml_default_turn);
  const std::string end = "{% endfor %}" + std::string(chatml_prompt);
  return {loop + turn + end,
          // SmolLM2 and Qwen2.
          loop + "{% if loop.first and messages[0].role != 'system' %}" + default_turn +
              "{% endif %}" + turn + end,
          // Qwen2.5.
          "{% if messages[0].role == 'system' %}"
          "{{ '<|im_start|>system\n' + messages[0].content + '<|im_end|>\n' }}{% else %}" +
              default_turn + "{% endif %}" + loop + std::string(chatml_if_plain_message) + turn +
              "{% endif %}" + end};
}

// In an outline these enclose a string, so that quotes within it mean nothing.
constexpr char literal_start = '\x02';
constexpr char literal_end = '\x03';

[[noreturn]] void refuse_template() {
  fail(
      "its chat template is none of the ChatML templates that Parton knows, and Parton does not "
      "run Jinja");
}

// Removes a string, with its quotes, from the start of `rest`.
std::string take_literal(std::string_view& rest) {
  std::string literal(1, literal_start);
  std::size_t i = 1;
  for (; i < rest.size() && rest[i] != rest[0]; ++i) {
    if (rest[i] != '\\' || i + 1 == rest.size()) {
      literal += rest[i];
    } else if (rest[++i] == 'n') {
      literal += '\n';
    } else {
      // Any other escape keeps its backslash, for which a system message is refused.
      if (rest[i] != '\'' && rest[i] != '"') literal += '\\';
      literal += rest[i];
    }
  }
  if (i == rest.size()) refuse_template();
  rest.remove_prefix(i + 1);
  return literal + literal_end;
}

// Removes a tag from the start of `rest`, with the space after it that Jinja would not print.
// Returns it without spaces, as "%endif" or "{message.role".
std::string take_tag(std::string_view& rest) {
  const bool is_statement = rest[1] == '%';
  std::string tag(1, rest[1]);
  rest.remove_prefix(rest.substr(2).starts_with('-') ? 3 : 2);
  while (!rest.starts_with(is_statement ? "%}" : "}}")) {
    if (rest.empty()) refuse_template();
    if (rest[0] == '\'' || rest[0] == '"') {
      tag += take_literal(rest);
    } else {
      tag += trim(rest.substr(0, 1));
      rest.remove_prefix(1);
    }
  }
  rest.remove_prefix(2);
  if (tag.ends_with('-')) {
    tag.pop_back();
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
  } else if (is_statement && rest.starts_with('\n')) {
    rest.remove_prefix(1);
  }
  for (const char* key : {"role", "content"}) {
    tag = replace_all(tag, fmt::format("[{}{}{}]", literal_start, key, literal_end),
                      fmt::format(".{}", key));
  }
  return replace_all(tag, std::string{literal_end, '+', literal_start}, "");
}

// Text that is printed between tags is listed as "text", which no form has.
std::vector<std::string> tags_of(std::string_view jinja) {
  std::vector<std::string> tags;
  if (jinja.ends_with('\n')) jinja.remove_suffix(1);
  for (std::string_view rest = jinja; !rest.empty();) {
    const std::size_t offset = jinja.size() - rest.size();
    std::size_t length = 0;
    while (length < rest.size() && rest.substr(length, 2) != "{%" &&
           rest.substr(length, 2) != "{{") {
      ++length;
    }
    const std::string_view text = rest.substr(0, length);
    rest.remove_prefix(length);
    const bool is_stripped = rest.starts_with("{%-") || rest.starts_with("{{-");
    const bool is_indent = rest.starts_with("{%") && (offset == 0 || jinja[offset - 1] == '\n') &&
                           text.find('\n') == text.npos;
    if (!(is_stripped || is_indent ? trim(text) : text).empty()) tags.emplace_back("text");
    if (!rest.empty()) tags.push_back(take_tag(rest));
  }
  return tags;
}

// The place of the next elif, else or endif of the same `if`, after `place`.
std::size_t next_branch(const std::vector<std::string>& tags, std::size_t place) {
  for (int depth = 0; ++place < tags.size();) {
    const std::string& tag = tags[place];
    if (depth == 0 && (tag == "%endif" || tag == "%else" || tag.starts_with("%elif"))) return place;
    if (tag.starts_with("%if") || tag.starts_with("%for")) ++depth;
    if (tag == "%endif" || tag == "%endfor") --depth;
  }
  refuse_template();
}

std::string outline_of(std::string_view jinja) {
  std::vector<std::string> tags = tags_of(jinja);
  const std::string plain_message = tags_of(chatml_if_plain_message)[0];
  // For a first system message, the later branches would run, so they must be for other roles.
  const std::array other_roles{tags_of("{% elif message.role == 'assistant' %}")[0],
                               tags_of("{% elif message.role == 'tool' %}")[0]};
  const auto drop = [&](std::size_t first, std::size_t end) {
    std::fill(tags.begin() + first, tags.begin() + end, "");
  };
  std::string outline;
  for (std::size_t place = 0; place < tags.size(); ++place) {
    if (tags[place] == "%iftools" || tags[place] == "%ifnotadd_generation_promptisdefined") {
      const std::size_t branch = next_branch(tags, place);
      const std::size_t end = tags[branch] == "%else" ? next_branch(tags, branch) : branch;
      if (tags[end] != "%endif") refuse_template();
      drop(place, branch + 1);
      drop(end, end + 1);
    } else if (tags[place] == plain_message) {
      const std::size_t first = next_branch(tags, place);
      std::size_t end = first;
      while (std::ranges::count(other_roles, tags[end]) > 0) end = next_branch(tags, end);
      drop(first, end);
    }
    outline += tags[place];
  }
  return outline;
}

}  // namespace

std::optional<std::string> recognize_chatml(std::string_view jinja) {
  // Real templates have a few thousand bytes, and the limit keeps the search for branches quick.
  if (jinja.size() > 1 << 16 ||
      jinja.find_first_of(std::string{literal_start, literal_end}) != jinja.npos) {
    refuse_template();
  }
  const std::string outline = outline_of(replace_all(jinja, "\r\n", "\n"));
  for (const std::string& form : chatml_forms()) {
    const std::string known = outline_of(form);
    const std::size_t hole = known.find('@');
    if (hole == known.npos) {
      if (outline == known) return std::nullopt;
    } else if (outline.size() + 1 >= known.size() && outline.starts_with(known.substr(0, hole)) &&
               outline.ends_with(known.substr(hole + 1))) {
      std::string message = outline.substr(hole, outline.size() + 1 - known.size());
      if (message.find_first_of(std::string{literal_end, '\\', '\r'}) == message.npos &&
          message.find("<|") == message.npos) {
        return message;
      }
    }
  }
  refuse_template();
}

}  // namespace parton::data
