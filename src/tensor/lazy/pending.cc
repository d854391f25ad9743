#include "tensor/lazy/pending.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>

#include <parton/autograd.h>

#include "base/counters.h"
#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"
#include "tensor/dispatch/eager.h"
#include "tensor/lazy/placement.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

class PendingGraph;

class PendingValue {
 public:
  PendingValue(std::shared_ptr<PendingGraph> graph, Value value)
      : graph(std::move(graph)), value(value) {}

  std::shared_ptr<PendingGraph> graph;
  Value value;
  // One of these is set when the graph is done.
  std::shared_ptr<Storage> storage{};
  std::exception_ptr failure{};
  std::atomic<bool> is_weight{false};  // A parameter has it as its value.
};

namespace {

thread_local std::shared_ptr<PendingGraph> own_graph;
thread_local const PendingGraph* running_graph = nullptr;
thread_local std::uint64_t marks = 0;

// Every pending graph begins with the same variables, so they are made once.
const Node& input_variable(std::size_t position) {
  thread_local std::vector<Node> variables;
  while (variables.size() <= position) {
    variables.push_back(Node::variable(fmt::format("input{}", variables.size())));
  }
  return variables[position];
}

// The part of a pending graph that someone still waits for.
struct Launch {
  Symbol graph;
  Tensors inputs;
  std::vector<std::shared_ptr<PendingValue>> results;  // For each output.

  void deliver(const Tensors& outputs) const {
    for (std::size_t i = 0; i < outputs.size(); ++i) results[i]->storage = storage_of(outputs[i]);
  }

  // Runs it on the default kernels. If an operator fails, the results that depend on that one get
  // its error, and nothing is returned.
  std::optional<Tensors> evaluate_or_blame() const {
    std::size_t running = 0;
    std::optional<autograd::ModeScope> mode;
    const auto move_on_from = [&](std::size_t node) {
      for (running = node; running < graph.nodes().size(); ++running) {
        if (const std::optional<bool> training = graph.nodes()[running].invocation().training) {
          mode.emplace(*training);
          return;
        }
      }
    };
    const Symbol named = with_operators_named(graph);
    move_on_from(0);
    try {
      return evaluate(named, inputs, [&](const Node& done, const Tensors&, const Tensors&) {
        move_on_from(done.index() + 1);
      });
    } catch (...) {
      if (is_out_of_memory()) throw;
      blame(running, std::current_exception());
      return std::nullopt;
    }
  }

  void blame(std::size_t culprit, const std::exception_ptr& failure) const {
    std::vector<bool> is_lost;
    for (const Node& node : graph.nodes()) {
      is_lost.push_back(
          is_lost.size() == culprit ||
          std::ranges::any_of(node.inputs(), [&](Value v) { return is_lost[v.node]; }));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (is_lost[graph.outputs()[i].node]) results[i]->failure = failure;
    }
  }
};

}  // namespace

// Only the thread that made the graph appends to it, but any thread that reads one of its values
// runs it.
class PendingGraph : public std::enable_shared_from_this<PendingGraph> {
 public:
  explicit PendingGraph(Accelerator& accelerator) : accelerator(accelerator) {
    const std::size_t room = accelerator.limits.lazy ? 128 : 8;  // Growing from nothing is slow.
    nodes_.reserve(room);
    inputs_.reserve(room);
    results_.reserve(room);
  }

  bool is_closed() const { return closed_; }
  bool is_done() const { return done_; }

  // Empty if another thread has run the graph meanwhile. Inputs that it does not compute itself
  // must be computed already.
  Tensors append(const std::shared_ptr<const Operator>& op, const Invocation& invocation,
                 const Tensors& inputs, const TensorSpecs& outputs) {
    const std::lock_guard lock(mutex_);
    if (closed_) return {};
    std::vector<Value> values;
    values.reserve(inputs.size());
    for (const Tensor& input : inputs) values.push_back(value_of(input));
    const auto index = static_cast<int>(nodes_.size());
    nodes_.push_back(Node::apply(op, {}, std::move(values), current_site.block, invocation));
    Tensors results;
    results.reserve(outputs.size());
    for (int i = 0; i < std::ssize(outputs); ++i) {
      auto result = std::make_shared<PendingValue>(shared_from_this(), Value{index, i});
      results_.push_back(result);
      results.push_back(make_tensor({.spec = outputs[i], .pending = std::move(result)}));
    }
    const std::size_t operators = nodes_.size() - variables_;
    const Accelerator::Limits& limits = accelerator.limits;
    exceeded = !limits.lazy                            ? flush_cause::not_lazy
               : operators >= limits.pending_operators ? flush_cause::operator_limit
               : data_bytes_ >= limits.pending_bytes   ? flush_cause::byte_limit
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
    const std::exception_ptr fault = run(cause);
    nodes_ = decltype(nodes_)();  // Its values keep the graph itself alive.
    inputs_ = decltype(inputs_)();
    results_ = decltype(results_)();
    done_ = true;
    if (fault) std::rethrow_exception(fault);
  }

  Accelerator& accelerator;
  // The limit that the graph has reached, if any. Only its own thread reads this.
  std::string_view exceeded;

 private:
  struct Input {
    Input(int node, Tensor::Impl&& value)
        : node(node), value(std::make_shared<const Tensor::Impl>(std::move(value))) {}

    int node;
    Tensor value;
  };

  Value value_of(const Tensor& tensor) {
    const std::shared_ptr<PendingValue>& pending = tensor.impl().pending;
    if (pending && pending->graph.get() == this) return pending->value;
    Tensor::Impl input = value_alone(tensor);
    for (auto [known, end] = positions_.equal_range(input.storage.get()); known != end; ++known) {
      const auto& [node, earlier] = inputs_[known->second];
      if (earlier.impl().spec == input.spec && earlier.impl().is_weight == input.is_weight) {
        return {node};
      }
    }
    input.placement = nullptr;
    const auto node = static_cast<int>(nodes_.size());
    // If memory runs out in between, the variable is only one that nothing reads.
    nodes_.push_back(input_variable(variables_++));
    const Tensor::Impl& added = inputs_.emplace_back(node, std::move(input)).value.impl();
    positions_.emplace(added.storage.get(), inputs_.size() - 1);
    if (!added.is_weight) data_bytes_ += added.storage->size();
    return {node};
  }

  // The nodes that live results depend on. The pending graph stays unchanged, so that a failure
  // loses nothing.
  Launch live_part() const {
    Launch launch;
    launch.results.reserve(results_.size());
    std::vector<Value> outputs;
    outputs.reserve(results_.size());
    for (const std::weak_ptr<PendingValue>& result : results_) {
      std::shared_ptr<PendingValue> held = result.lock();
      if (!held || held->failure) continue;
      outputs.push_back(held->value);
      launch.results.push_back(std::move(held));
    }
    const std::vector<bool> needed = reaches_outputs(nodes_, outputs);
    launch.graph = keep_nodes(nodes_, outputs, needed);
    launch.inputs.reserve(inputs_.size());
    for (const auto& [node, value] : inputs_) {
      if (needed[node]) launch.inputs.push_back(value);
    }
    return launch;
  }

  // Each round drops what depends on one failed operator. Returns whether there was any.
  bool run_on_cpu(bool delivers) const {
    for (bool any_failed = false;; any_failed = true) {
      const Launch launch = live_part();
      const std::optional<Tensors> outputs = launch.evaluate_or_blame();
      if (!outputs) continue;
      if (delivers) launch.deliver(*outputs);
      return any_failed;
    }
  }

  static void run_on(Accelerator& device, const Launch& launch) {
    if (!launch.results.empty()) launch.deliver(device.launch(launch.graph, launch.inputs));
  }

  // Handles a device that is out of memory. If the graph can never fit, the parameters that it
  // updates would be lost, so its second failure makes it run on the host. Otherwise this rethrows.
  void rescue_weights(const Launch& launch) {
    const auto is_weight = [](const auto& result) { return result->is_weight.load(); };
    const bool was_tried = std::exchange(failed_under_, default_device_changes()).has_value();
    if (!was_tried || std::ranges::none_of(launch.results, is_weight)) throw;
    const std::string problem = current_exception_text();
    run_on_cpu(true);
    warn("a graph that updates parameters ran on the CPU, so that they are not lost: " + problem);
  }

  // Returns the error if an operator failed. Any other failure is thrown, and the next read tries
  // again.
  std::exception_ptr run(std::string_view cause) {
    const Launch launch = live_part();
    if (launch.results.empty()) return nullptr;
    ++counters.flushes[cause];
    const ScopedValue<const PendingGraph*> running(running_graph, this);
    const TracePause eager;
    const SiteScope outermost({});
    if (failed_under_ && failed_under_ != default_device_changes()) {
      Accelerator* const chosen = default_device().accelerator;
      chosen != nullptr ? run_on(*chosen, launch) : void(run_on_cpu(true));
      return nullptr;
    }
    try {
      run_on(accelerator, launch);
      return nullptr;
    } catch (...) {
      if (is_out_of_memory() && accelerator.has_own_memory()) {
        rescue_weights(launch);
        return nullptr;
      }
      if (is_out_of_memory() || failed_under_) throw;
      // The default kernels run only to find out whether an operator or the device failed.
      const bool is_operator_error = run_on_cpu(false);
      failed_under_ = default_device_changes();
      if (!is_operator_error) throw;
      run_on(accelerator, live_part());
      return std::current_exception();
    }
  }

  std::mutex mutex_;
  std::atomic<bool> closed_{false};
  std::atomic<bool> done_{false};
  std::vector<Node> nodes_;
  std::size_t variables_ = 0;
  std::vector<Input> inputs_;
  std::vector<std::weak_ptr<PendingValue>> results_;
  // Set once the device has failed. A later load_module() chooses where the graph runs then.
  std::optional<std::uint64_t> failed_under_;
  std::unordered_multimap<const Storage*, std::size_t> positions_;  // In `inputs_`.
  std::size_t data_bytes_ = 0;
};

Symbol with_operators_named(const Symbol& pending) {
  SymbolBuilder builder;
  for (const Node& node : pending.nodes()) {
    builder.add(node.is_variable()
                    ? node
                    : node.with_name(join_path(node.block(), name_of_node(node.written_op())))
                          .with_sequence(node.index() + 1));
  }
  return builder.build(pending.outputs());
}

std::shared_ptr<Storage> storage_of(const PendingValue& value) {
  value.graph->flush(flush_cause::read);
  if (value.storage) return value.storage;
  require(value.failure != nullptr, "this tensor has no value");
  try {
    std::rethrow_exception(value.failure);
  } catch (...) {
    rethrow_saying("this tensor has no value, since an operator failed: " +
                   current_exception_text());
  }
}

void mark_as_weight(PendingValue& value) { value.is_weight = true; }

bool is_pending(const Tensor& tensor) {
  const std::shared_ptr<PendingValue>& pending = tensor.impl().pending;
  return pending && !pending->graph->is_done();
}

Tensors append_pending(Accelerator& accelerator, const std::shared_ptr<const Operator>& op,
                       const Invocation& invocation, const Tensors& inputs,
                       const TensorSpecs& outputs) {
  std::shared_ptr<PendingGraph>& graph = own_graph;
  if (graph && &graph->accelerator != &accelerator) flush_pending(flush_cause::other_device);
  Tensors results;
  while (results.empty()) {
    if (!graph || graph->is_closed()) graph = std::make_shared<PendingGraph>(accelerator);
    for (const Tensor& input : inputs) {  // Never with two graphs locked.
      const std::shared_ptr<PendingValue>& pending = input.impl().pending;
      if (pending ? pending->graph != graph : !input.impl().storage) storage_of(input);
    }
    results = graph->append(op, invocation, inputs, outputs);
  }
  if (!graph->exceeded.empty()) flush_pending(graph->exceeded);
  return results;
}

bool has_pending_graph() { return own_graph && !CpuScope::is_active(); }

void flush_pending(std::string_view cause) {
  if (has_pending_graph()) std::exchange(own_graph, nullptr)->flush(cause);
}

std::uint64_t marks_passed() { return marks; }

void mark_step() {
  if (Trace::current() != nullptr || CpuScope::is_active()) return;
  ++marks;
  flush_pending(flush_cause::mark);
}

}  // namespace parton
