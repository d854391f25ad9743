// Text to a model's ids and back.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <parton/tensor.h>

namespace parton::data {

using TokenIds = std::vector<std::int64_t>;

struct EncodeOptions {
  /// Puts the post-processor's tokens around the text, such as [CLS] and [SEP].
  bool add_special_tokens = true;
  /// If false, "<|im_end|>" in the text stays text.
  bool match_special_tokens = true;
  /// Drops the end of a longer text. The special tokens count towards the length, and are kept.
  std::optional<std::int64_t> max_length = std::nullopt;
};

struct TextPipeline;

/// A byte-level BPE or WordPiece tokenizer, with the ids of Hugging Face's `tokenizers`. As in
/// `transformers`, the file's "truncation" and "padding" are ignored. It is a cheap handle, and
/// threads may share it.
class PARTON_API Tokenizer {
 public:
  /// Reads a tokenizer.json, or the one in a folder. Throws, naming the field, for any setting that
  /// would change the ids and is not implemented.
  explicit Tokenizer(const std::filesystem::path& file_or_folder);

  /// Throws unless `text` is UTF-8.
  TokenIds encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The ids and a mask of 1 for each real token. Both are int64, batch x longest, and padded on
  /// the right.
  Tensors encode_batch(std::span<const std::string> texts, const EncodeOptions& options = {}) const;
  /// Bytes that form no character become U+FFFD. An id without a token gives no text, since models
  /// often have more rows than tokens; a negative one throws.
  std::string decode(std::span<const std::int64_t> ids, bool skip_special_tokens = true) const;

  /// `token` is spelled as in the file.
  std::optional<std::int64_t> id_of(std::string_view token) const;
  /// One more than the largest id.
  std::int64_t size() const;

 private:
  friend class TextStream;

  std::shared_ptr<const TextPipeline> pipeline_;
};

/// Decodes ids as they come. The pieces, joined, are what `decode` gives for all of the ids.
class PARTON_API TextStream {
 public:
  explicit TextStream(Tokenizer tokenizer, bool skip_special_tokens = true);

  /// The new text, in whole characters. It is empty while a character lacks bytes.
  std::string push(std::int64_t id);
  /// Returns the text that was held back. The stream then starts a new text.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool skips_special_tokens_;
  bool has_started_ = false;
  std::string partial_character_;
};

struct ChatMessage {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
};

/// A model's ChatML template. Parton recognizes templates, and does not run Jinja.
class PARTON_API ChatTemplate {
 public:
  /// Reads a folder's chat_template.jinja, or else the one in its tokenizer_config.json. Returns
  /// nothing for a model without a template, and throws for a template that is not recognized.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder, Tokenizer tokenizer);

  /// The ids of the conversation, followed by the opening of the assistant's turn. If the messages
  /// do not start with a system message, the template's default one is put first. Special tokens
  /// that are typed in a message stay text.
  TokenIds encode(std::span<const ChatMessage> messages) const;
  /// The id of <|im_end|>, with which the model ends its turn.
  std::int64_t end_of_turn() const { return end_of_turn_; }

 private:
  ChatTemplate(Tokenizer tokenizer, std::optional<std::string> default_system_message);

  Tokenizer tokenizer_;
  std::optional<std::string> default_system_message_;
  std::int64_t start_of_turn_;
  std::int64_t end_of_turn_;
};

}  // namespace parton::data
