#include "tensor/pending.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/counters.h"
#include "base/error.h"
#include "graph/shape_rule.h"
#include "tensor/eager.h"
#include "tensor/tensor_impl.h"
#include "tensor/trace.h"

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

// What is left of a recording for the values that are still held.
struct Launch {
  LazyGraph graph;
  Tensors inputs;
  std::vector<std::weak_ptr<PendingValue>> results;
};

// By its text, since errors are wrapped in others on their way out.
bool is_out_of_memory(const std::string& message) {
  return message.find("out of memory") != std::string::npos;
}

void run_one_by_one(const Launch& launch) {
  struct Outcome {
    Tensors values;
    std::string failure;
  };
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
      if (is_out_of_memory(current_exception_text())) throw;
      outcome.failure = LocatedError(operation.site.block, current_exception_text()).what();
    }
    outcomes.push_back(std::move(outcome));
  }
  for (std::size_t i = 0; i < launch.results.size(); ++i) {
    const auto [node, output] = launch.graph.outputs[i];
    const std::shared_ptr<PendingValue> result = launch.results[i].lock();
    if (!result) continue;
    result->failure = outcomes[node].failure;
    if (!outcomes[node].values.empty()) result->storage = storage_of(outcomes[node].values[output]);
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
    for (const Tensor& input : inputs) operation.inputs.push_back(value_of(input));
    Tensors results;
    for (int i = 0; i < std::ssize(operation.outputs); ++i) {
      auto result = std::make_shared<PendingValue>(
          PendingValue{shared_from_this(), {static_cast<int>(operations_.size()), i}});
      results_.push_back(result);
      results.push_back(make_tensor({.spec = operation.outputs[i], .pending = std::move(result)}));
    }
    operations_.push_back(std::move(operation));
    const Accelerator::Limits& limits = accelerator.limits;
    exceeded = !limits.lazy                                     ? flush_cause::not_lazy
               : operations_.size() >= limits.pending_operators ? flush_cause::operator_limit
               : data_bytes_ >= limits.pending_bytes            ? flush_cause::byte_limit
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
    if (!closed_) launch_ = take_what_is_held();
    closed_ = true;
    const std::exception_ptr fault = launch_.results.empty() ? nullptr : run(launch_, cause);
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
      const Tensor::Impl& earlier = inputs_[known->second].impl();
      if (earlier.spec == input.spec && earlier.is_weight == input.is_weight) {
        return {LazyGraph::input_node, known->second};
      }
    }
    const auto position = static_cast<int>(inputs_.size());
    input.placement = nullptr;
    const Tensor::Impl& added = inputs_.emplace_back(make_tensor(std::move(input))).impl();
    positions_.emplace(added.storage.get(), position);
    if (!added.is_weight) data_bytes_ += added.storage->size();
    return {LazyGraph::input_node, position};
  }

  Launch take_what_is_held() {
    Launch launch;
    std::vector<bool> needed(operations_.size());
    for (const std::weak_ptr<PendingValue>& result : results_) {
      if (const std::shared_ptr<PendingValue> held = result.lock()) {
        needed[held->value.node] = true;
        launch.results.push_back(held);
        launch.graph.outputs.push_back(held->value);
      }
    }
    for (std::size_t index = operations_.size(); index-- > 0;) {
      for (const Value input : operations_[index].inputs) {
        if (needed[index] && input.node != LazyGraph::input_node) needed[input.node] = true;
      }
    }

    std::vector<int> new_node(operations_.size());
    std::vector<int> new_input(inputs_.size(), -1);
    // Nothing may fail once the operations have begun to move.
    launch.inputs.reserve(inputs_.size());
    launch.graph.inputs.reserve(inputs_.size());
    launch.graph.operations.reserve(operations_.size());
    const auto renumbered = [&](Value value) -> Value {
      if (value.node != LazyGraph::input_node) return {new_node[value.node], value.output};
      int& position = new_input[value.output];
      if (position < 0) {
        position = static_cast<int>(launch.inputs.size());
        const Tensor::Impl& input = launch.inputs.emplace_back(inputs_[value.output]).impl();
        launch.graph.inputs.push_back({input.spec, input.is_weight});
      }
      return {value.node, position};
    };
    for (std::size_t index = 0; index < operations_.size(); ++index) {
      if (!needed[index]) continue;
      for (Value& input : operations_[index].inputs) input = renumbered(input);
      new_node[index] = static_cast<int>(launch.graph.operations.size());
      launch.graph.operations.push_back(std::move(operations_[index]));
    }
    for (Value& output : launch.graph.outputs) output = renumbered(output);
    operations_ = decltype(operations_)();
    results_ = decltype(results_)();
    inputs_ = Tensors();
    positions_ = decltype(positions_)();
    return launch;
  }

  // Returns an operator's fault. A lack of memory is thrown, and the next read tries again.
  std::exception_ptr run(const Launch& launch, std::string_view cause) const {
    ++counters.flushes[cause];
    const ScopedValue running(running_graph, this);
    const TracePause eager;
    const SiteScope outermost({});
    try {
      const Tensors outputs = accelerator.launch(launch.graph, launch.inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (const auto result = launch.results[i].lock()) result->storage = storage_of(outputs[i]);
      }
      return nullptr;
    } catch (...) {
      if (is_out_of_memory(current_exception_text())) throw;
      run_one_by_one(launch);
      return std::current_exception();
    }
  }

  std::mutex mutex_;
  std::atomic<bool> closed_{false};
  std::atomic<bool> done_{false};
  Launch launch_;  // From the one to the other.
  std::vector<LazyGraph::Operation> operations_;
  std::vector<std::weak_ptr<PendingValue>> results_;
  Tensors inputs_;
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
