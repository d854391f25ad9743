// The part of the recipe cache that outlives a process, in the folder PARTON_RECIPE_CACHE.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace parton::disk_cache {

/// Without a folder, nothing is found and nothing is stored.
bool is_on();
/// It counts as a hit if there is an entry,
std::optional<std::string> find(std::string_view key);
/// and this as a miss.
void store(std::string_view key, const std::string& value);

}  // namespace parton::disk_cache
