#include <algorithm>
#include <system_error>
#include <utility>

#include <parton/tokenizer.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/files.h"
#include "gluon/data/text/chatml.h"
#include "gluon/data/text/settings.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {
namespace {

constexpr EncodeOptions as_plain_text{.add_special_tokens = false, .match_special_tokens = false};

void append_plain_text(const Tokenizer& tokenizer, std::string_view text, TokenIds& ids) {
  const TokenIds more = tokenizer.encode(text, as_plain_text);
  ids.insert(ids.end(), more.begin(), more.end());
}

// A conversation is encoded in parts between the markers, so a marker must leave its neighbors
// alone, and plain text must not produce it.
std::int64_t turn_marker_id(const Tokenizer& tokenizer, const std::string& marker) {
  const std::int64_t id = tokenizer.id_of(marker).value_or(-1);
  bool is_usable = std::ranges::count(tokenizer.encode(marker, as_plain_text), id) == 0;
  for (const std::string_view neighbor : {"a", "\n"}) {
    TokenIds parts = tokenizer.encode(neighbor, as_plain_text);
    parts.push_back(id);
    append_plain_text(tokenizer, neighbor, parts);
    const std::string whole = fmt::format("{0}{1}{0}", neighbor, marker);
    is_usable = is_usable && tokenizer.encode(whole, {.add_special_tokens = false}) == parts;
  }
  require(is_usable,
          "ChatML needs the tokenizer to have {} as a special token, without lstrip, rstrip or "
          "single_word",
          marker);
  return id;
}

std::optional<std::string> template_in_config(const std::filesystem::path& file) {
  const Json config = read_settings(file);
  const Json& entry = setting(config, "chat_template");
  if (entry.is_null()) return std::nullopt;
  if (!entry.is_array()) return text_setting(config, "chat_template", "");
  for (const Json& named : entry) {
    if (setting(named, "name") == "default") return text_setting(named, "template", "");
  }
  fail("none of its chat templates is named \"default\"");
}

std::string template_in_jinja(const std::filesystem::path& file) {
  const std::string text = as_utf8(read_start(file, max_json_bytes));
  require_utf8(text);
  return std::string(without_byte_order_mark(text));
}

}  // namespace

ChatTemplate::ChatTemplate(Tokenizer tokenizer, std::optional<std::string> default_system_message)
    : tokenizer_(std::move(tokenizer)),
      default_system_message_(std::move(default_system_message)),
      start_of_turn_(turn_marker_id(tokenizer_, "<|im_start|>")),
      end_of_turn_(turn_marker_id(tokenizer_, "<|im_end|>")) {}

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& folder,
                                               Tokenizer tokenizer) {
  std::error_code ignored;
  require(std::filesystem::is_directory(folder, ignored), "{}: it is no folder", folder.string());
  // A link whose target is gone is a damaged model, not one without a template.
  const auto has = [&](const char* name) {
    return std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored));
  };
  const bool has_jinja = has("chat_template.jinja");
  if (!has_jinja && !has("tokenizer_config.json")) return std::nullopt;
  const auto file = folder / (has_jinja ? "chat_template.jinja" : "tokenizer_config.json");
  return reading(file, [&]() -> std::optional<ChatTemplate> {
    const auto jinja = has_jinja ? template_in_jinja(file) : template_in_config(file);
    if (!jinja) return std::nullopt;
    return ChatTemplate(std::move(tokenizer), recognize_chatml(*jinja));
  });
}

TokenIds ChatTemplate::encode(std::span<const ChatMessage> messages) const {
  require(!messages.empty(), "a conversation needs at least one message");
  TokenIds ids;
  const auto append_turn = [&](const std::string& role, const std::string& content) {
    require(role == "system" || role == "user" || role == "assistant",
            "the role '{}' is none of system, user and assistant", printable(role));
    require_utf8(content);
    ids.push_back(start_of_turn_);
    append_plain_text(tokenizer_, role + "\n" + content, ids);
    ids.push_back(end_of_turn_);
    append_plain_text(tokenizer_, "\n", ids);
  };
  if (default_system_message_ && messages[0].role != "system") {
    append_turn("system", *default_system_message_);
  }
  for (std::size_t i = 0; i < messages.size(); ++i) {
    with_context([&] { return fmt::format("messages[{}]", i); },
                 [&] { append_turn(messages[i].role, messages[i].content); });
  }
  ids.push_back(start_of_turn_);
  append_plain_text(tokenizer_, "assistant\n", ids);
  return ids;
}

}  // namespace parton::data
