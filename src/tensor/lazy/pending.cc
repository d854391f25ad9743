#include "tensor/lazy/pending.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/counters.h"
#include "base/error.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/eager.h"
#include "tensor/lazy/placement.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

class PendingGraph;

class PendingValue {
 public:
  std::shared_ptr<PendingGraph> graph;
  Value value;
  // One of these is set when the graph is done.
  std::shared_ptr<Storage> storage{};
  std::string failure{};
};

namespace {

thread_local std::shared_ptr<PendingGraph> own_graph;
thread_local const PendingGraph* running_graph = nullptr;
thread_local std::uint64_t marks = 0;

// A graph with its inputs, and those who wait for its results.
struct Launch {
  struct Result {
    std::weak_ptr<PendingValue> holder;
    Value value;
  };

  LazyGraph graph;
  Tensors inputs;
  std::vector<Result> results;
};

// Moves out what is needed for the results that someone still waits for.
Launch take_what_is_held(Launch& whole) {
  std::vector<LazyGraph::Operation>& operations = whole.graph.operations;
  Launch launch;
  std::vector<bool> needed(operations.size());
  for (const Launch::Result& result : whole.results) {
    if (result.holder.expired()) continue;
    needed[result.value.node] = true;
    launch.results.push_back(result);
  }
  for (std::size_t index = operations.size(); index-- > 0;) {
    for (const Value input : operations[index].inputs) {
      if (needed[index] && input.node != LazyGraph::input_node) needed[input.node] = true;
    }
  }

  std::vector<int> new_node(operations.size());
  std::vector<int> new_input(whole.inputs.size(), -1);
  // Nothing may fail once the operations have begun to move.
  launch.inputs.reserve(whole.inputs.size());
  launch.graph.inputs.reserve(whole.inputs.size());
  launch.graph.operations.reserve(operations.size());
  launch.graph.outputs.reserve(launch.results.size());
  const auto renumbered = [&](Value value) -> Value {
    if (value.node != LazyGraph::input_node) return {new_node[value.node], value.output};
    int& position = new_input[value.output];
    if (position < 0) {
      position = static_cast<int>(launch.inputs.size());
      const Tensor::Impl& input = launch.inputs.emplace_back(whole.inputs[value.output]).impl();
      launch.graph.inputs.push_back({input.spec, input.is_weight});
    }
    return {value.node, position};
  };
  for (std::size_t index = 0; index < operations.size(); ++index) {
    if (!needed[index]) continue;
    for (Value& input : operations[index].inputs) input = renumbered(input);
    new_node[index] = static_cast<int>(launch.graph.operations.size());
    launch.graph.operations.push_back(std::move(operations[index]));
  }
  for (Launch::Result& result : launch.results) {
    result.value = launch.graph.outputs.emplace_back(renumbered(result.value));
  }
  return launch;
}

struct Outcome {
  Tensors values;
  std::string failure;
};

// What each operation gives on the default kernels.
std::vector<Outcome> run_one_by_one(const Launch& launch) {
  std::vector<Outcome> outcomes;
  for (const LazyGraph::Operation& operation : launch.graph.operations) {
    Outcome outcome;
    Tensors inputs;
    for (const auto [node, output] : operation.inputs) {
      if (node == LazyGraph::input_node) {
        inputs.push_back(launch.inputs[output]);
      } else if (outcomes[node].values.empty()) {
        outcome.failure = outcomes[node].failure;
      } else {
        inputs.push_back(outcomes[node].values[output]);
      }
    }
    try {
      if (outcome.failure.empty()) {
        outcome.values = run_eagerly(*operation.op, inputs, operation.outputs, operation.training);
      }
    } catch (...) {
      if (is_out_of_memory()) throw;
      outcome.failure = ErrorLocation{operation.site.block, current_exception_text()}.text();
    }
    outcomes.push_back(std::move(outcome));
  }
  return outcomes;
}

// Gives the results that depend on a failed operation its error, and says whether there were any.
bool drop_failed_results(Launch& launch, const std::vector<Outcome>& outcomes) {
  bool any = false;
  for (Launch::Result& result : launch.results) {
    const std::string& failure = outcomes[result.value.node].failure;
    if (failure.empty()) continue;
    if (const auto holder = result.holder.lock()) holder->failure = failure;
    result.holder.reset();
    any = true;
  }
  return any;
}

void run_on(Accelerator& accelerator, const Launch& launch) {
  if (launch.results.empty()) return;
  const Tensors outputs = accelerator.launch(launch.graph, launch.inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const auto holder = launch.results[i].holder.lock()) {
      holder->storage = storage_of(outputs[i]);
    }
  }
}

void run_on_cpu(Launch& launch) {
  const std::vector<Outcome> outcomes = run_one_by_one(launch);
  drop_failed_results(launch, outcomes);
  for (const auto& [waiting, value] : launch.results) {
    if (const auto holder = waiting.lock()) {
      holder->storage = storage_of(outcomes[value.node].values[value.output]);
    }
  }
}

}  // namespace

// Only its own thread appends to it, but any thread that reads one of its values runs it.
class PendingGraph : public std::enable_shared_from_this<PendingGraph> {
 public:
  explicit PendingGraph(Accelerator& accelerator) : accelerator(accelerator) {}

  bool is_closed() const { return closed_; }
  bool is_done() const { return done_; }

  // Empty if another thread has run the graph meanwhile. Inputs that it does not compute itself
  // must be computed already.
  Tensors append(LazyGraph::Operation& operation, const Tensors& inputs) {
    const std::lock_guard lock(mutex_);
    if (closed_) return {};
    std::vector<LazyGraph::Operation>& operations = launch_.graph.operations;
    for (const Tensor& input : inputs) operation.inputs.push_back(value_of(input));
    Tensors results;
    for (int i = 0; i < std::ssize(operation.outputs); ++i) {
      auto result = std::make_shared<PendingValue>(
          PendingValue{shared_from_this(), {static_cast<int>(operations.size()), i}});
      launch_.results.push_back({result, result->value});
      results.push_back(make_tensor({.spec = operation.outputs[i], .pending = std::move(result)}));
    }
    operations.push_back(std::move(operation));
    const Accelerator::Limits& limits = accelerator.limits;
    exceeded = !limits.lazy                                    ? flush_cause::not_lazy
               : operations.size() >= limits.pending_operators ? flush_cause::operator_limit
               : data_bytes_ >= limits.pending_bytes           ? flush_cause::byte_limit
                                                               : std::string_view();
    return results;
  }

  void flush(std::string_view cause) {
    if (done_) return;
    require(running_graph != this,
            "a kernel read a tensor that its own graph has yet to compute; call mark_step() after "
            "making that tensor");
    const std::lock_guard lock(mutex_);
    if (done_) return;
    closed_ = true;
    positions_ = decltype(positions_)();
    launch_ = take_what_is_held(launch_);
    const std::exception_ptr fault = launch_.results.empty() ? nullptr : run(cause);
    launch_ = {};  // Its values keep the graph itself alive.
    done_ = true;
    if (fault) std::rethrow_exception(fault);
  }

  Accelerator& accelerator;
  std::string_view exceeded;  // The limit that it has reached, if any. For its own thread.

 private:
  Value value_of(const Tensor& tensor) {
    const std::shared_ptr<PendingValue>& pending = tensor.impl().pending;
    if (pending && pending->graph.get() == this) return pending->value;
    Tensor::Impl input = value_alone(tensor);
    for (auto [known, end] = positions_.equal_range(input.storage.get()); known != end; ++known) {
      const Tensor::Impl& earlier = launch_.inputs[known->second].impl();
      if (earlier.spec == input.spec && earlier.is_weight == input.is_weight) {
        return {LazyGraph::input_node, known->second};
      }
    }
    const auto position = static_cast<int>(launch_.inputs.size());
    input.placement = nullptr;
    const Tensor::Impl& added = launch_.inputs.emplace_back(make_tensor(std::move(input))).impl();
    positions_.emplace(added.storage.get(), position);
    if (!added.is_weight) data_bytes_ += added.storage->size();
    return {LazyGraph::input_node, position};
  }

  // Returns an operator's fault. Any other failure is thrown, and the next read tries again.
  std::exception_ptr run(std::string_view cause) {
    ++counters.flushes[cause];
    const ScopedValue<const PendingGraph*> running(running_graph, this);
    const TracePause eager;
    const SiteScope outermost({});
    if (failed_under_ && failed_under_ != default_device_changes()) {
      Accelerator* const chosen = default_device().accelerator;
      chosen != nullptr ? run_on(*chosen, launch_) : run_on_cpu(launch_);
      return nullptr;
    }
    try {
      run_on(accelerator, launch_);
      return nullptr;
    } catch (...) {
      if (is_out_of_memory() || failed_under_) throw;
      // The default kernels only tell whose fault it is. Their values are not used.
      const bool is_an_operators = drop_failed_results(launch_, run_one_by_one(launch_));
      failed_under_ = default_device_changes();
      if (!is_an_operators) throw;
      launch_ = take_what_is_held(launch_);
      run_on(accelerator, launch_);
      return std::current_exception();
    }
  }

  std::mutex mutex_;
  std::atomic<bool> closed_{false};
  std::atomic<bool> done_{false};
  Launch launch_;
  // Set once the device has failed. A later load_module() chooses where the graph runs then.
  std::optional<std::uint64_t> failed_under_;
  std::unordered_multimap<const Storage*, int> positions_;
  std::size_t data_bytes_ = 0;
};

std::shared_ptr<Storage> storage_of(const PendingValue& value) {
  value.graph->flush(flush_cause::read);
  require(value.storage != nullptr, "this tensor has no value, since an operator failed: {}",
          value.failure);
  return value.storage;
}

bool is_pending(const Tensor& tensor) {
  const std::shared_ptr<PendingValue>& pending = tensor.impl().pending;
  return pending && !pending->graph->is_done();
}

Tensors append_pending(Accelerator& accelerator, LazyGraph::Operation operation,
                       const Tensors& inputs) {
  if (own_graph && &own_graph->accelerator != &accelerator) {
    flush_pending(flush_cause::other_device);
  }
  Tensors results;
  while (results.empty()) {
    if (!own_graph || own_graph->is_closed())
      own_graph = std::make_shared<PendingGraph>(accelerator);
    for (const Tensor& input : inputs) {  // Never with two graphs locked.
      const std::shared_ptr<PendingValue>& pending = input.impl().pending;
      if (!pending || pending->graph != own_graph) storage_of(input);
    }
    results = own_graph->append(operation, inputs);
  }
  if (!own_graph->exceeded.empty()) flush_pending(own_graph->exceeded);
  return results;
}

void flush_pending(std::string_view cause) {
  if (!own_graph || CpuScope::is_active()) return;
  std::exchange(own_graph, nullptr)->flush(cause);
}

std::uint64_t marks_passed() { return marks; }

void mark_step() {
  if (Trace::current() != nullptr || CpuScope::is_active()) return;
  ++marks;
  flush_pending(flush_cause::mark);
}

}  // namespace parton
