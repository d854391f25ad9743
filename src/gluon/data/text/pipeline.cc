#include "gluon/data/text/pipeline.h"

#include <string>

namespace parton::data {
namespace {

// Older files name no type, and their fields tell it.
std::string model_type_of(const Json& model) {
  const char* const implied = model.contains("merges")                     ? "BPE"
                              : model.contains("max_input_chars_per_word") ? "WordPiece"
                              : setting(model, "vocab").is_array()         ? "Unigram"
                                                                           : "WordLevel";
  return text_setting(model, "type", implied);
}

std::unique_ptr<const WordModel> read_word_model(const Json& file) {
  require(setting(file, "model").is_object(), "it has no \"model\", so it is no tokenizer.json");
  const std::string version = text_setting(file, "version", "1.0");
  require(version == "1.0", "its \"version\" is {}, but only 1.0 is supported", version);
  const Json& model = file["model"];
  return with_context([] { return "model"; },
                      [&] {
                        const std::string type = model_type_of(model);
                        if (type == "BPE") return read_byte_level_bpe(model);
                        if (type == "WordPiece") return read_word_piece(model);
                        refuse_type(type, "byte-level BPE and WordPiece");
                      });
}

template <class Part, class... Others>
Part read_pipeline_part(const Json& file, const char* key, const Others&... others) {
  return with_context([&] { return key; }, [&] { return Part(setting(file, key), others...); });
}

}  // namespace

TextPipeline::TextPipeline(const Json& file)
    : model(read_word_model(file)),
      normalizer(read_pipeline_part<Normalizer>(file, "normalizer")),
      added(read_pipeline_part<AddedTokens>(file, "added_tokens", model->vocabulary(), normalizer)),
      pre_tokenizer(read_pipeline_part<PreTokenizer>(file, "pre_tokenizer")),
      post_processor(read_pipeline_part<PostProcessor>(file, "post_processor")),
      decoder(read_pipeline_part<TokenDecoder>(file, "decoder")) {
  require(model_type_of(file["model"]) != "BPE" || pre_tokenizer.is_byte_level(),
          "BPE without a ByteLevel pre_tokenizer is not supported");
  const Json& named_padding = setting(setting(file, "padding"), "pad_id");
  padding_id = named_padding.is_null() ? id_of("[PAD]").value_or(id_of("<pad>").value_or(0))
                                       : token_id_in(named_padding);
}

TokenIds TextPipeline::encode(std::string_view text, bool matches_special) const {
  TokenIds ids;
  const auto encode_word = [&](std::string_view word) { model->append_ids(word, ids); };
  const auto encode_normalized = [&](std::string_view part) {
    pre_tokenizer.for_each_word(part, encode_word);
  };
  added.in_raw_text.split(text, matches_special, ids, [&](std::string_view part) {
    added.in_normalized_text.split(normalizer(part), matches_special, ids, encode_normalized);
  });
  return ids;
}

std::optional<TokenId> TextPipeline::id_of(std::string_view token) const {
  const auto id = added.vocabulary.find(token);
  return id ? id : model->vocabulary().find(token);
}

const std::string* TextPipeline::token_of(std::int64_t id) const {
  const std::string* const token = added.vocabulary.token_of(id);
  return token != nullptr ? token : model->vocabulary().token_of(id);
}

}  // namespace parton::data
