#include "partition/recipes.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <numeric>

#include <parton/rewrite.h>
#include <parton/version.h>

#include "base/counters.h"
#include "base/error.h"
#include "base/once_cache.h"
#include "base/process_mutex.h"
#include "base/processors.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "partition/backend_options.h"
#include "partition/core_partitioner.h"
#include "partition/devices.h"
#include "partition/recipe_hook.h"
#include "partition/stage_access.h"
#include "partition/stored_recipes.h"
#include "tensor/devices/device_memory.h"
#include "tensor/dispatch/observer.h"

namespace parton {
namespace {

constexpr std::size_t max_recipes = 1024;

struct RecipeCache {
  ProcessMutex mutex;
  OnceCache<std::string, std::shared_ptr<const Recipe>> entries{max_recipes,
                                                                counters.recipe_evictions};
};

std::vector<int> first_equal_inputs(const Node& node) {
  std::map<Value, int> seen;
  std::vector<int> firsts;
  for (const Value input : node.inputs()) {
    firsts.push_back(seen.try_emplace(input, firsts.size()).first->second);
  }
  return firsts;
}

// All that compile() can see, apart from names.
std::string recipe_key(GraphKey key, const Node& node, int num_threads) {
  key.add(node);
  key.add_all(inputs_of(node));
  key.add_all(first_equal_inputs(node));
  key.add(num_threads);
  return std::move(key).take();
}

// A device's launch uses none of the host's threads.
int threads_of_recipe(const Backend& backend, const Node& node, int num_threads) {
  return backend.has_own_memory() || flops_of(node) <= most_flops_of_a_small_task ? 1 : num_threads;
}

// A stored recipe only saves time, so one that fails to load is compiled again.
std::unique_ptr<Recipe> load_or_compile(const Partitioner& partitioner,
                                        const CompileRequest& request, const std::string& key,
                                        bool& was_loaded) {
  if (key.empty()) return partitioner.compile(request);
  for (const std::string& stored : stored_recipes(key)) {
    try {
      std::unique_ptr<Recipe> recipe = partitioner.deserialize(request, stored);
      was_loaded = recipe != nullptr;
      if (was_loaded) return recipe;
    } catch (...) {
      if (is_out_of_memory()) throw;
    }
  }
  std::unique_ptr<Recipe> recipe = partitioner.compile(request);
  if (recipe) keep_for_later_processes(key, *recipe);
  return recipe;
}

std::unique_ptr<Recipe> compile_subgraph(const Backend& backend, const Node& node, int num_threads,
                                         bool& was_loaded) {
  const Subgraph& subgraph = *node.subgraph();
  require(StageAccess::is_partitioner(backend, subgraph.stage),
          "it was carved by stage {}, which is not one of this backend's partitioners",
          subgraph.stage);
  const Symbol body = inferred_body(node);
  const std::vector<GraphInput> inputs = inputs_of(node);
  const std::vector<int> firsts = first_equal_inputs(node);
  const Options options = with_defaults(backend, subgraph.options);
  Options attrs = node.attrs();
  if (subgraph.weights_change) attrs.set("__weights_change__", true);  // As plugins are promised.
  std::vector<int> origins(body.nodes().size());
  std::iota(origins.begin(), origins.end(), 0);
  const DeviceMemory* const device = chosen_device(backend, options);
  const CompileRequest request{body,
                               inputs,
                               firsts,
                               attrs,
                               options,
                               num_threads,
                               subgraph.weights_change,
                               body,
                               origins,
                               device != nullptr ? &device->driver() : nullptr};
  const std::unique_ptr<Partitioner> partitioner =
      StageAccess::new_partitioner(backend, subgraph.stage);
  const std::string key = may_have_stored_recipes() ? lasting_recipe_key(node, num_threads) : "";
  const auto compile = [&](const CompileRequest& final) {
    return load_or_compile(*partitioner, final, key, was_loaded);
  };
  const auto* const core = dynamic_cast<const CorePartitioner*>(partitioner.get());
  if (core != nullptr) return compile_lowered(*core, request, compile);
  // Any other partitioner agreed to the operators as they were written, not to their pure forms.
  return subgraph.had_effects ? nullptr : compile(request);
}

}  // namespace

std::string lasting_recipe_key(const Node& node, int num_threads) {
  const DeviceMemory* const device = device_of(node);
  GraphKey key(GraphKey::Scope::any_process);
  key.add(version());
  key.add(device != nullptr ? device->driver().description() : processor_identity());
  const Backend& backend = find_backend(node.subgraph()->backend);
  return recipe_key(std::move(key), node, threads_of_recipe(backend, node, num_threads));
}

std::shared_ptr<const Recipe> recipe_for(const Node& node, int num_threads) {
  const Backend* const backend = available_backend(*node.subgraph());
  if (backend == nullptr) return nullptr;

  static RecipeCache& cache = *new RecipeCache;  // Never destroyed: plugins may be gone by then.
  num_threads = threads_of_recipe(*backend, node, num_threads);
  const std::string key = recipe_key(GraphKey(), node, num_threads);
  std::atomic<std::int64_t>* counter = &counters.recipe_cache_hits;
  std::unique_lock lock(cache.mutex);
  std::shared_ptr<const Recipe> recipe = cache.entries.find_or_make(key, lock, [&] {
    std::shared_ptr<const Recipe> made;
    bool was_loaded = false;
    const auto compile = [&] { made = compile_subgraph(*backend, node, num_threads, was_loaded); };
    timed_as(Preparation::compiling, [&] { in_recipe_hook("compile", node, compile); });
    counter = was_loaded ? &counters.recipes_loaded : &counters.recipes_compiled;
    return made;
  });
  if (recipe) ++*counter;
  return recipe;
}

}  // namespace parton
