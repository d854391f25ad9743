#include "runtime/lazy_device.h"

#include <algorithm>
#include <array>
#include <list>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "partition/backend_options.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/pending.h"
#include "tensor/lazy/placement.h"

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
  find_backend(backend);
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

// All of the graph, such that no two different ones read alike.
std::string key_of(const LazyGraph& graph) {
  std::string key;
  const auto add = [&](const auto& plain) {
    key.append(reinterpret_cast<const char*>(&plain), sizeof plain);
  };
  const auto add_all = [&](const auto& items) {
    add(std::ranges::size(items));
    for (const auto& item : items) add(item);
  };
  add(graph.inputs.size());
  for (const GraphInput& input : graph.inputs) {
    add(input.spec.dtype);
    add(input.constant);
    add_all(input.spec.shape);
  }
  add_all(graph.outputs);
  for (const LazyGraph::Operation& operation : graph.operations) {
    add(reinterpret_cast<std::uintptr_t>(&operation.op->schema()));
    add(reinterpret_cast<std::uintptr_t>(operation.as_written));
    add(operation.training);
    add(operation.site.backward);
    add_all(operation.site.block);
    add_all(operation.inputs);
    add(operation.attrs.size());
    for (const auto& [name, value] : operation.attrs) {
      add_all(name);
      add_all(value);
    }
  }
  return key;
}

BoundGraph bind(const LazyGraph& graph) {
  SymbolBuilder builder;
  std::vector<Binding> bindings;
  for (const GraphInput& input : graph.inputs) {
    const int position = builder.size();
    builder.add(Node::variable(fmt::format("input{}", position)));
    bindings.push_back({.argument = position, .holds_weight = input.constant});
  }
  const auto placed = [first = builder.size()](std::vector<Value> values) {
    for (Value& value : values) {
      value = value.node == LazyGraph::input_node ? Value{value.output}
                                                  : Value{first + value.node, value.output};
    }
    return values;
  };
  for (const LazyGraph::Operation& operation : graph.operations) {
    const std::string& written = operation.as_written->name;
    const std::string& block = operation.site.block;
    builder.add(
        Node::apply(operation.op, join_path(block, name_of_node(written)), placed(operation.inputs))
            .with_attrs({{written_op_key, written},
                         {training_key, operation.training},
                         {backward_key, operation.site.backward}})
            .with_block(block)
            .with_sequence(builder.size() + 1));
  }
  return {builder.build(placed(graph.outputs)), std::move(bindings)};
}

// Tensors, traces and pending graphs point to these, so none is ever destroyed.
struct Devices {
  std::recursive_mutex mutex;  // Loading a backend runs its code.
  std::list<Device::Impl> names;
  std::list<LazyDevice> accelerators;

  static Devices& get() {
    static Devices& devices = *new Devices;
    return devices;
  }

  // Without options, a device that exists stays as it is.
  const Device::Impl& open(std::string_view name, const Options* options) {
    const std::lock_guard lock(mutex);
    auto device = std::ranges::find(names, name, &Device::Impl::name);
    if (device != names.end() && options == nullptr) return *device;
    LazyDevice& fresh = accelerators.emplace_back(name, options != nullptr ? *options : Options());
    if (device == names.end()) {
      device = names.emplace(names.end());
      device->name = name;
    }
    if (Accelerator* const replaced = device->accelerator.exchange(&fresh)) {
      static_cast<LazyDevice*>(replaced)->retire();
    }
    return *device;
  }
};

}  // namespace

LazyDevice::LazyDevice(std::string_view backend, const Options& options)
    : Accelerator({.lazy = options.get("lazy", true),
                   .pending_operators = count_option(options, "max_pending_operators", 4096),
                   .pending_bytes = count_option(options, "max_pending_megabytes", 1024) << 20}),
      step_(step_of(backend, options)),
      graphs_(count_option(options, "max_graphs", 256)) {}

const LazyDevice* LazyDevice::for_inputs(const Tensors& inputs) {
  return static_cast<const LazyDevice*>(accelerator_for(placement_of(inputs)));
}

StepResult LazyDevice::partition(const BoundGraph& bound, const Tensors& arguments,
                                 const TensorSpecs& specs) const {
  StepResult result;
  prepare(Preparation::partitioning, [&] {
    result = apply_step(step_, bound, {specs, arguments, /*on_device=*/true}, {});
  });
  return result;
}

std::shared_ptr<LazyDevice::Compiled> LazyDevice::compile(const LazyGraph& graph,
                                                          const Tensors& inputs,
                                                          const TensorSpecs& specs) const {
  StepResult result = partition(bind(graph), inputs, specs);
  auto compiled = std::make_shared<Compiled>();
  compiled->graph = graph;
  compiled->executor = std::make_unique<CachedOp>(
      std::move(result.bound), ExecutorFlags{.static_alloc = true,
                                             .static_shape = true,
                                             .on_device = true,
                                             .strict_backends = strict_backends({step_})});
  ++counters.lazy_graphs_compiled;
  counters.lazy_operators_compiled += std::ssize(graph.operations);
  if (std::ranges::all_of(result.report.subgraphs,
                          [](const auto& subgraph) { return subgraph.kernels.empty(); })) {
    ++counters.recipes_compiled;
  }
  return compiled;
}

void LazyDevice::admit(const std::string& key, const std::shared_ptr<Compiled>& compiled,
                       std::string& warning) {
  std::vector<const KnownGraph*> known;
  graphs_.for_each([&](const std::shared_ptr<Compiled>& other) { known.push_back(other.get()); });
  // One operator at a time, unrelated layers would look like one that keeps changing.
  const std::optional<Recompile> recompile =
      limits.lazy ? explain_recompile(compiled->graph, known) : std::nullopt;
  if (recompile) {
    compiled->recompiles = recompile->count;
    counters.recompiles.add(recompile->differences);
    if (recompile->count >= recompiles_before_warning && !std::exchange(has_warned_, true)) {
      warning =
          fmt::format("{} has compiled one graph again {} times: {}. {}", step_.backend->name(),
                      recompile->count, recompile->differences, recompile->advice);
    }
  }
  if (graphs_.insert(key, compiled)) ++counters.lazy_graph_evictions;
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

Tensors LazyDevice::launch(const LazyGraph& graph, const Tensors& inputs) {
  TensorSpecs specs;
  specs.reserve(inputs.size());
  for (const GraphInput& input : graph.inputs) specs.push_back(input.spec);
  const std::string key = key_of(graph);

  std::shared_ptr<Compiled> compiled;
  std::string warning;
  std::unique_lock lock(mutex_);
  if (const std::shared_ptr<Compiled>* const cached = graphs_.find(key)) {
    ++counters.recipe_cache_hits;
    compiled = *cached;
  } else {
    lock.unlock();
    compiled = compile(graph, inputs, specs);
    lock.lock();
    admit(key, compiled, warning);
  }
  const std::shared_ptr<Compiled> cold = warm_up(compiled);
  lock.unlock();

  if (cold) cold->executor->release_memory();
  if (!warning.empty()) warn(warning);
  PlanReport unreported;
  return compiled->executor->run(inputs, specs, false, unreported);
}

void LazyDevice::retire() {
  const std::lock_guard lock(mutex_);
  graphs_.clear();
  warm_.clear();
}

Device::Device(std::string_view name)
    : impl_(name == cpu_device().name ? &cpu_device() : &Devices::get().open(name, nullptr)) {}

void load_module(std::string_view backend, const Options& options) {
  flush_pending(flush_cause::other_device);
  with_context([] { return "load_module"; },
               [&] {
                 const bool is_cpu = backend == cpu_device().name;
                 require(!is_cpu || options.empty(), "the CPU takes no options, but got {{{}}}",
                         to_string(options));
                 set_default_device(is_cpu ? cpu_device() : Devices::get().open(backend, &options));
               });
}

}  // namespace parton
