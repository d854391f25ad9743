#include "gluon/data/text/settings.h"

#include <limits>

#include "base/error.h"
#include "formats/file_kinds.h"
#include "formats/files.h"

namespace parton::data {

Json read_settings(const std::filesystem::path& file) {
  const FileFormat format = format_of_file(file);
  if (format.kind != FileKind::json) format.refuse_if_known("JSON");
  Json settings = JsonParser().parse(as_utf8(read_start(file, max_json_bytes + 1)));
  require(settings.is_object(), "it holds a JSON {}, expected an object", settings.type_name());
  return settings;
}

const Json& setting(const Json& object, const char* key) {
  static const Json missing;
  const auto found = object.find(key);
  return found == object.end() ? missing : *found;
}

bool flag_setting(const Json& object, const char* key, bool fallback) {
  if (setting(object, key).is_null()) return fallback;
  return member(object, key, Json::value_t::boolean).get<bool>();
}

std::string text_setting(const Json& object, const char* key, std::string_view fallback) {
  if (setting(object, key).is_null()) return std::string(fallback);
  return member(object, key, Json::value_t::string).get<std::string>();
}

TokenId token_id_in(const Json& value) {
  const std::int64_t id = integer_in(value);
  require(id >= 0 && id < std::numeric_limits<TokenId>::max(), "the id {} is out of range", id);
  return id;
}

void for_each_step(const Json& component, const char* steps,
                   FunctionRef<void(const std::string& type, const Json& step)> visit) {
  if (component.is_null()) return;
  const auto type = member(component, "type", Json::value_t::string).get<std::string>();
  if (type != "Sequence") return visit(type, component);
  for (const Json& step : member(component, steps, Json::value_t::array)) {
    for_each_step(step, steps, visit);
  }
}

void refuse_type(std::string_view type, std::string_view supported) {
  fail("{} is not supported; Parton has {}", type, supported);
}

}  // namespace parton::data
