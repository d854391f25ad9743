// Serialized recipes: in the disk cache, and in the file beside an export.
#pragma once

#include <string>
#include <vector>

#include <parton/io.h>
#include <parton/recipe.h>

namespace parton {

/// Whether the disk cache is on, or recipes were loaded. If not, lasting_recipe_key() need not be
/// computed.
bool may_have_stored_recipes();
/// What load_recipes() and the disk cache have under a lasting_recipe_key().
std::vector<std::string> stored_recipes(const std::string& key);
/// Puts the recipe into the disk cache, if that is on and the recipe can be serialized.
void keep_for_later_processes(const std::string& key, const Recipe& recipe);

/// The arrays of a file for load_recipes(), for the subgraphs of an inferred graph. Throws if none
/// of their recipes can be serialized.
NamedTensors serialize_recipes(const Symbol& graph);

}  // namespace parton
