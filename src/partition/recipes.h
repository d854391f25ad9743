// Compiling subgraphs, through the process's recipe cache.
#pragma once

#include <memory>
#include <string>

#include <parton/recipe.h>

namespace parton {

/// The recipe for a subgraph node that has_specs() and no effects. Null if its backend is not
/// available, has no compile() or declines these shapes; the body then runs on the default kernels.
std::shared_ptr<const Recipe> recipe_for(const Node& node, int num_threads);

/// A task of at most this much arithmetic may run beside others, so its recipe gets one thread.
/// That keeps a backend with threads of its own within the limit too.
inline constexpr double most_flops_of_a_small_task = 1e5;

/// The key of the node's recipe in the disk cache and in files of recipes, which is the same in
/// every process. The node's backend must be available.
std::string lasting_recipe_key(const Node& node, int num_threads);

}  // namespace parton
