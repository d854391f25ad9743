// The fields of tokenizer files. A field that is null counts as missing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <parton/function_ref.h>

#include "formats/json.h"

namespace parton::data {

using TokenId = std::int32_t;

/// Throws unless the file holds a JSON object.
Json read_settings(const std::filesystem::path& file);

/// Null if `object` lacks the field.
const Json& setting(const Json& object, const char* key);
bool flag_setting(const Json& object, const char* key, bool fallback);
std::string text_setting(const Json& object, const char* key, std::string_view fallback);
TokenId token_id_in(const Json& value);

/// Visits `component`, or each step of a "Sequence", whose list has the key `steps`.
void for_each_step(const Json& component, const char* steps,
                   FunctionRef<void(const std::string& type, const Json& step)> visit);

[[noreturn]] void refuse_type(std::string_view type, std::string_view supported);

}  // namespace parton::data
