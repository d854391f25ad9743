#include <algorithm>
#include <system_error>
#include <utility>

#include <parton/tokenizer.h>

#include "formats/files.h"
#include "gluon/data/text/pipeline.h"
#include "gluon/data/text/unicode.h"

namespace parton::data {

Tokenizer::Tokenizer(const std::filesystem::path& file_or_folder) {
  std::error_code ignored;  // Opening the file gives the reason.
  const bool is_folder = std::filesystem::is_directory(file_or_folder, ignored);
  const auto file = is_folder ? file_or_folder / "tokenizer.json" : file_or_folder;
  require(
      !is_folder || std::filesystem::exists(file, ignored),
      "{}: it has no tokenizer.json; in transformers, AutoTokenizer's save_pretrained writes one",
      file_or_folder.string());
  pipeline_ = reading(file, [&] { return std::make_shared<TextPipeline>(read_settings(file)); });
}

TokenIds Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  require_utf8(text);
  TokenIds ids = pipeline_->encode(text, options.match_special_tokens);
  const auto& [before, after] = pipeline_->post_processor;
  if (options.max_length) {
    const std::int64_t around = options.add_special_tokens ? before.size() + after.size() : 0;
    require(*options.max_length > around,
            "max_length is {}, which leaves no room for text beside {} special tokens",
            *options.max_length, around);
    ids.resize(std::min<std::int64_t>(std::ssize(ids), *options.max_length - around));
  }
  if (options.add_special_tokens) {
    ids.insert(ids.begin(), before.begin(), before.end());
    ids.insert(ids.end(), after.begin(), after.end());
  }
  return ids;
}

Tensors Tokenizer::encode_batch(std::span<const std::string> texts,
                                const EncodeOptions& options) const {
  std::vector<TokenIds> rows;
  std::int64_t longest = 0;
  for (const std::string& text : texts) {
    rows.push_back(with_context([&] { return fmt::format("texts[{}]", rows.size()); },
                                [&] { return encode(text, options); }));
    longest = std::max<std::int64_t>(longest, std::ssize(rows.back()));
  }
  TokenIds ids(rows.size() * longest, pipeline_->padding_id);
  std::vector<std::int64_t> mask(ids.size(), 0);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    std::ranges::copy(rows[row], ids.begin() + row * longest);
    std::fill_n(mask.begin() + row * longest, rows[row].size(), 1);
  }
  const Shape shape{std::ssize(rows), longest};
  return {Tensor::from(ids, shape), Tensor::from(mask, shape)};
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids, bool skip_special_tokens) const {
  TextStream stream(*this, skip_special_tokens);
  std::string text;
  for (const std::int64_t id : ids) text += stream.push(id);
  return text + stream.finish();
}

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const {
  return pipeline_->id_of(token);
}

std::int64_t Tokenizer::size() const {
  return std::max(pipeline_->model->vocabulary().id_limit(),
                  pipeline_->added.vocabulary.id_limit());
}

TextStream::TextStream(Tokenizer tokenizer, bool skip_special_tokens)
    : tokenizer_(std::move(tokenizer)), skips_special_tokens_(skip_special_tokens) {}

std::string TextStream::push(std::int64_t id) {
  require(id >= 0, "cannot decode the negative id {}", id);
  const TextPipeline& pipeline = *tokenizer_.pipeline_;
  const std::string* const token = pipeline.token_of(id);
  if (token == nullptr || (skips_special_tokens_ && pipeline.added.special_ids.contains(id))) {
    return "";
  }
  partial_character_ += pipeline.decoder.bytes_of(*token, !std::exchange(has_started_, true));
  return take_whole_characters(partial_character_);
}

std::string TextStream::finish() {
  std::string rest;
  if (!partial_character_.empty()) append_utf8(rest, replacement_character);
  partial_character_.clear();
  has_started_ = false;
  return rest;
}

}  // namespace parton::data
