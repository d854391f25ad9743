// The file beside an export is an ".npz", which has checksums. It holds bytes under the names
// "key0", "recipe0", "key1", ...
#include "partition/stored_recipes.h"

#include <map>
#include <mutex>
#include <set>

#include <parton/threads.h>

#include "base/error.h"
#include "base/process_mutex.h"
#include "graph/pure.h"
#include "partition/disk_cache.h"
#include "partition/recipe_hook.h"
#include "partition/recipes.h"

namespace parton {
namespace {

struct LoadedRecipes {
  ProcessMutex mutex;
  std::map<std::string, std::string> by_key;

  static LoadedRecipes& get() {
    static LoadedRecipes& loaded = *new LoadedRecipes;
    return loaded;
  }
};

Tensor as_array(const std::string& bytes) {
  return Tensor::from(std::vector<std::uint8_t>(bytes.begin(), bytes.end()), {std::ssize(bytes)});
}

}  // namespace

bool may_have_stored_recipes() {
  const std::lock_guard lock(LoadedRecipes::get().mutex);
  return !LoadedRecipes::get().by_key.empty() || disk_cache::is_on();
}

std::vector<std::string> stored_recipes(const std::string& key) {
  std::vector<std::string> found;
  if (std::optional<std::string> cached = disk_cache::find(key)) found.push_back(*cached);
  LoadedRecipes& loaded = LoadedRecipes::get();
  const std::lock_guard lock(loaded.mutex);
  if (loaded.by_key.contains(key)) found.push_back(loaded.by_key.at(key));
  return found;
}

void keep_for_later_processes(const std::string& key, const Recipe& recipe) {
  const std::string bytes = disk_cache::is_on() ? recipe.serialize() : "";
  if (!bytes.empty()) disk_cache::store(key, bytes);
}

NamedTensors serialize_recipes(const Symbol& graph) {
  NamedTensors arrays;
  std::set<std::string> keys;
  for (const Node& written : graph.nodes()) {
    if (written.subgraph() == nullptr || !written.has_specs()) continue;
    const Node node = pure_form(written, false);
    const std::shared_ptr<const Recipe> recipe = recipe_for(node, num_threads());
    if (!recipe) continue;
    const std::string key = lasting_recipe_key(node, num_threads());
    if (keys.contains(key)) continue;
    const std::string bytes =
        in_recipe_hook("serialize", node, [&] { return recipe->serialize(); });
    if (bytes.empty()) continue;
    keys.insert(key);
    arrays.push_back({fmt::format("key{}", keys.size() - 1), as_array(key)});
    arrays.push_back({fmt::format("recipe{}", keys.size() - 1), as_array(bytes)});
  }
  require(
      !arrays.empty(),
      "recipes were asked for, but no subgraph of the model has one that its backend can store");
  return arrays;
}

void load_recipes(const std::filesystem::path& file) {
  TensorMap arrays;
  for (NamedTensor& array : load_tensors(file)) arrays[array.name] = std::move(array.value);
  const auto bytes_of = [&](const char* kind, std::size_t index) {
    const auto found = arrays.find(fmt::format("{}{}", kind, index));
    require(found != arrays.end() && found->second.dtype() == DType::uint8,
            "{}: it is not a file of recipes: it has no bytes named '{}{}'", file.string(), kind,
            index);
    const std::span<const std::uint8_t> bytes = found->second.values<std::uint8_t>();
    return std::string(bytes.begin(), bytes.end());
  };
  std::map<std::string, std::string> fresh;
  for (std::size_t index = 0; index == 0 || 2 * index < arrays.size(); ++index) {
    std::string key = bytes_of("key", index);
    fresh[std::move(key)] = bytes_of("recipe", index);
  }
  LoadedRecipes& loaded = LoadedRecipes::get();
  const std::lock_guard lock(loaded.mutex);
  fresh.merge(loaded.by_key);
  loaded.by_key = std::move(fresh);
}

}  // namespace parton
