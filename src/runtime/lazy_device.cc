#include "runtime/lazy_device.h"

#include <algorithm>
#include <array>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/graph_key.h"
#include "partition/backend_options.h"
#include "partition/devices.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

constexpr std::array device_options{"lazy", "max_pending_operators", "max_pending_megabytes",
                                    "max_graphs"};
constexpr int recompiles_before_warning = 10;

std::size_t count_option(const Options& options, const char* name, int fallback) {
  const int count = options.get(name, fallback);
  require(count >= 1, "'{}' is {}, but must be at least 1", name, count);
  return count;
}

Step step_of(std::string_view backend, Options options) {
  find_backend(DeviceName(backend).backend);
  for (const char* name : device_options) options.erase(name);
  try {
    Step step(backend, options);
    for (const std::string& entry : ReservedOptions(step.options).exclude) {
      require(find_operator(entry) != nullptr, "exclude: '{}' is not an operator{}", entry,
              suggest(entry, operator_names()));
    }
    return step;
  } catch (const Error& error) {
    fail("{} (a device also takes {})", error.what(),
         join({device_options.begin(), device_options.end()}));
  }
}

// The blocks are part of it, since errors and profiles name them.
std::string pending_key(const Symbol& graph, const Tensors& inputs) {
  GraphKey key;
  key.add(graph);
  for (const Node& node : graph.nodes()) {
    if (!node.is_variable()) key.add(node.block());
  }
  for (const Tensor& input : inputs) key.add(GraphInput{input.impl().spec, input.impl().is_weight});
  return std::move(key).take();
}

}  // namespace

LazyDevice::LazyDevice(std::string_view backend, const Options& options)
    : Accelerator({.lazy = options.get("lazy", true),
                   .pending_operators = count_option(options, "max_pending_operators", 4096),
                   .pending_bytes = count_option(options, "max_pending_megabytes", 1024) << 20}),
      step_(step_of(backend, options)),
      graphs_(count_option(options, "max_graphs", 256), counters.lazy_graph_evictions) {}

const LazyDevice* LazyDevice::under(const Device::Impl* placement) {
  return static_cast<const LazyDevice*>(accelerator_for(placement));
}

std::shared_ptr<LazyDevice::Compiled> LazyDevice::compile(const Symbol& graph,
                                                          const Tensors& inputs,
                                                          const TensorSpecs& specs) const {
  BoundGraph bound{with_operators_named(graph), {}};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    bound.bindings.push_back({.argument = i, .holds_weight = inputs[i].impl().is_weight});
  }
  auto compiled = std::make_shared<Compiled>();
  compiled->graph = graph;
  compiled->inputs = bound.describe_inputs(specs);
  StepResult result;
  timed_as(Preparation::partitioning, [&] {
    result = apply_step(step_, bound, {specs, inputs, /*on_device=*/true}, {});
  });
  compiled->executor = std::make_unique<CachedOp>(
      std::move(result.bound), ExecutorFlags{.static_alloc = true,
                                             .static_shape = true,
                                             .counts_fallbacks = true,
                                             .weights_change = was_invoked_for_training(graph),
                                             .strict_backends = strict_backends({step_})});
  ++counters.lazy_graphs_compiled;
  counters.lazy_operators_compiled += std::ssize(graph.nodes()) - std::ssize(inputs);
  if (std::ranges::all_of(result.report.subgraphs,
                          [](const auto& subgraph) { return subgraph.kernels.empty(); })) {
    ++counters.recipes_compiled;
  }
  return compiled;
}

// Returns a warning, if it is time for one.
std::string LazyDevice::note_recompile(Compiled& compiled) {
  // One operator at a time, unrelated layers would look like one that keeps changing.
  if (!limits.lazy) return "";
  std::vector<const KnownGraph*> known;
  graphs_.for_each([&](const std::shared_ptr<Compiled>& other) {
    if (other.get() != &compiled) known.push_back(other.get());
  });
  const std::optional<Recompile> recompile = explain_recompile(compiled, known);
  if (!recompile) return "";
  compiled.recompiles = recompile->count;
  counters.recompiles.add(recompile->differences);
  if (recompile->count < recompiles_before_warning || std::exchange(has_warned_, true)) return "";
  return fmt::format("{} has compiled one graph again {} times: {}. {}", step_.backend->name(),
                     recompile->count, recompile->differences, recompile->advice);
}

// Returns the graph that has to make room, if any.
std::shared_ptr<LazyDevice::Compiled> LazyDevice::warm_up(
    const std::shared_ptr<Compiled>& compiled) {
  std::erase(warm_, compiled);
  warm_.push_front(compiled);
  if (warm_.size() <= max_warm_graphs) return nullptr;
  std::shared_ptr<Compiled> cold = std::move(warm_.back());
  warm_.pop_back();
  return cold;
}

Tensors LazyDevice::launch(const Symbol& graph, const Tensors& inputs) {
  const TensorSpecs specs = specs_of(inputs);
  const std::string key = pending_key(graph, inputs);
  bool is_new = false;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Compiled> compiled = graphs_.find_or_make(key, lock, [&] {
    is_new = true;
    return compile(graph, inputs, specs);
  });
  const std::string warning = is_new ? note_recompile(*compiled) : "";
  if (!is_new) ++counters.recipe_cache_hits;
  const std::shared_ptr<Compiled> cold = warm_up(compiled);
  lock.unlock();

  if (cold) cold->executor->release_memory();
  if (!warning.empty()) warn(warning);
  PlanReport unreported;
  return compiled->executor->run(inputs, specs, false, unreported, Arguments::donated);
}

void LazyDevice::retire() {
  const std::lock_guard lock(mutex_);
  graphs_.clear();
  warm_.clear();
}

}  // namespace parton
