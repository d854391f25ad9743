#include "gluon/data/text/post_processor.h"

#include "base/error.h"
#include "gluon/data/text/settings.h"

namespace parton::data {
namespace {

TokenId id_in_pair(const Json& step, const char* key) {
  const Json& pair = member(step, key, Json::value_t::array);
  require(pair.size() == 2, "\"{}\" is not a token and its id", key);
  return token_id_in(pair[1]);
}

void read_single_template(const Json& step, PostProcessor& processor) {
  constexpr std::string_view misplaced = "\"single\" must have the sequence A once, and no other";
  bool has_text = false;
  for (const Json& piece : member(step, "single", Json::value_t::array)) {
    if (piece.contains("Sequence")) {
      require(!has_text && setting(piece["Sequence"], "id") == "A", "{}", misplaced);
      has_text = true;
      continue;
    }
    const std::string name =
        text_setting(member(piece, "SpecialToken", Json::value_t::object), "id", "");
    const Json& token = member(member(step, "special_tokens", Json::value_t::object), name.c_str(),
                               Json::value_t::object);
    for (const Json& id : member(token, "ids", Json::value_t::array)) {
      (has_text ? processor.after : processor.before).push_back(token_id_in(id));
    }
  }
  require(has_text, "{}", misplaced);
}

}  // namespace

PostProcessor::PostProcessor(const Json& settings) {
  for_each_step(settings, "processors", [&](const std::string& type, const Json& step) {
    if (type == "ByteLevel") return;  // It changes only offsets.
    require(before.empty() && after.empty(), "{} after a step that adds tokens is not supported",
            type);
    if (type == "TemplateProcessing") {
      read_single_template(step, *this);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      before = {id_in_pair(step, "cls")};
      after = {id_in_pair(step, "sep")};
    } else {
      refuse_type(type, "TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
    }
  });
}

}  // namespace parton::data
