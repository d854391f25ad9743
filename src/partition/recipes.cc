#include "partition/recipes.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <numeric>

#include "base/counters.h"
#include "base/error.h"
#include "base/once_cache.h"
#include "base/process_mutex.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "partition/backend_options.h"
#include "partition/core_partitioner.h"
#include "partition/plugins.h"
#include "partition/stage_access.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/placement.h"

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
std::string recipe_key(const Node& node, int num_threads) {
  GraphKey key;
  key.add(node);
  key.add_all(inputs_of(node));
  key.add_all(first_equal_inputs(node));
  key.add(num_threads);
  return std::move(key).take();
}

template <class Work>
auto in_hook(const char* hook, const Node& node, const Work& work) {
  const auto describe = [&] {
    return fmt::format("backend '{}': {}() of subgraph '{}'", node.subgraph()->backend, hook,
                       node.name());
  };
  const RecordingSwitch unrecorded(false);  // A backend may compute with Parton's operators.
  const CpuScope here;
  return with_context(describe, work);
}

std::unique_ptr<Recipe> compile_subgraph(const Backend& backend, const Node& node,
                                         int num_threads) {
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
  const CompileRequest request{
      body, inputs, firsts, attrs, options, num_threads, subgraph.weights_change, body, origins};
  const std::unique_ptr<Partitioner> partitioner =
      StageAccess::new_partitioner(backend, subgraph.stage);
  const auto* const core = dynamic_cast<const CorePartitioner*>(partitioner.get());
  if (core != nullptr) return compile_lowered(*core, request);
  // Any other partitioner agreed to the operators as they were written, not to their pure forms.
  return subgraph.had_effects ? nullptr : partitioner->compile(request);
}

// One that covers no node, such as a change of layout, belongs to the next that does.
std::vector<KernelCall> describe_kernels(const Recipe& recipe, const Node& node) {
  const Symbol body = inferred_body(node);
  std::vector<KernelInfo> kernels = recipe.kernels();
  if (kernels.size() <= 1) {
    kernels.resize(1, {"no kernel"});
    kernels[0].nodes.clear();
    for (const Node& inner : body.nodes()) {
      if (!inner.is_variable()) kernels[0].nodes.push_back(inner.index());
    }
  }
  std::vector<KernelCall> calls(kernels.size());
  const KernelCall last =
      describe_kernel(body.nodes().back().is_variable() ? node : body.nodes().back());
  for (std::size_t i = kernels.size(); i-- > 0;) {
    const KernelCall& next = i + 1 < calls.size() ? calls[i + 1] : last;
    KernelCall call{.site = next.site, .name = next.name, .op = "(layout)"};
    for (const int index : kernels[i].nodes) {
      const KernelCall part = describe_kernel(body.node(index));
      if (call.nodes.empty()) {
        call = part;
        continue;
      }
      call.nodes.push_back(part.name);
      if (std::ranges::count(call.blocks, part.site.block) == 0)
        call.blocks.push_back(part.site.block);
      call.outputs = part.outputs;
      call.flops += part.flops;
      call.bytes += part.bytes;
    }
    call.backend = node.subgraph()->backend;
    call.algorithm = std::move(kernels[i].algorithm);
    if (kernels[i].bytes > 0) call.bytes = kernels[i].bytes;
    calls[i] = std::move(call);
  }
  return calls;
}

}  // namespace

std::shared_ptr<const Recipe> recipe_for(const Node& node, int num_threads) {
  const Subgraph& subgraph = *node.subgraph();
  const Backend* const backend =
      subgraph.backend.empty() ? nullptr : try_find_backend(subgraph.backend);
  if (backend == nullptr) return nullptr;

  static RecipeCache& cache = *new RecipeCache;  // Never destroyed: plugins may be gone by then.
  if (flops_of(node) <= most_flops_of_a_small_task) num_threads = 1;
  const std::string key = recipe_key(node, num_threads);
  std::atomic<std::int64_t>* counter = &counters.recipe_cache_hits;
  std::unique_lock lock(cache.mutex);
  std::shared_ptr<const Recipe> recipe = cache.entries.find_or_make(key, lock, [&] {
    counter = &counters.recipes_compiled;
    std::shared_ptr<const Recipe> made;
    const auto compile = [&] { made = compile_subgraph(*backend, node, num_threads); };
    timed_as(Preparation::compiling, [&] { in_hook("compile", node, compile); });
    return made;
  });
  if (recipe) ++*counter;
  return recipe;
}

std::unique_ptr<Executable> prepare_recipe(const Recipe& recipe, const Node& node,
                                           const Tensors& weights) {
  return in_hook("prepare", node, [&] {
    std::unique_ptr<Executable> executable = recipe.prepare(weights);
    require(executable != nullptr, "it returned nothing");
    return executable;
  });
}

void launch_recipe(const Recipe& recipe, const Executable& executable, const Node& node,
                   Bindings bindings) {
  const auto launch = [&] {
    try {
      in_hook("launch", node, [&] { executable.launch(bindings); });
    } catch (const InvalidValue&) {
      throw;
    } catch (const Error& error) {
      if (is_out_of_memory()) throw;
      throw DeviceError(error.what());
    }
  };
  Observer* const observer = current_observer;
  if (observer == nullptr) return launch();

  const ScopedValue<Observer*> unobserved(current_observer, nullptr);
  const std::vector<KernelCall> calls = describe_kernels(recipe, node);
  if (calls.size() == 1) {
    observer->kernel(calls[0], launch);
  } else {
    std::size_t watched = 0;
    const auto watch = [&](int kernel, FunctionRef<void()> work) {
      require(kernel >= 0 && kernel < std::ssize(calls), "it ran kernel {}, but lists {}", kernel,
              calls.size());
      ++watched;
      observer->kernel(calls[kernel], work);
    };
    const KernelWatcher watcher = watch;
    bindings.watcher = &watcher;
    launch();
    require(watched > 0, "backend '{}' lists {} kernels, but ran none through run_kernel()",
            node.subgraph()->backend, calls.size());
  }
  observer->computed(node, bindings.inputs, bindings.outputs);
}

}  // namespace parton
