// A graph made ready to run on one set of shapes, in one mode.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include <parton/recipe.h>

#include "graph/pure.h"
#include "runtime/executor_flags.h"
#include "tensor/tracing/bound_graph.h"

namespace parton {

class DeviceMemory;

/// Immutable once built, and shared by all threads. It holds no weights and no memory.
struct Plan {
  struct Buffer {
    enum class Kind {
      argument,   ///< The caller's.
      weight,     ///< A binding for which is_weight() holds.
      folded,     ///< Computed from weights alone, ahead of the calls.
      literal,    ///< A shape value.
      key,        ///< A random key, which a call draws into the arena before it starts.
      temporary,  ///< In the arena, at `offset`.
      result,     ///< Fresh in each call, because it outlives the call.
    };
    Kind kind;
    std::size_t bytes = 0;
    std::size_t offset = 0;
    int binding = -1;   ///< Of an argument or a weight.
    int argument = -1;  ///< Its position in the call, if it is passed.
    Tensor literal{};
    DeviceMemory* writer = nullptr;  ///< The device whose task writes it, if any.
    /// A device reads or writes it. It then has its own Storage, which makes the transfers.
    bool meets_device = false;

    bool is_transient() const { return kind == Kind::temporary || kind == Kind::key; }
    bool is_in_arena() const { return is_transient() && !meets_device; }
    /// Whether each call uses a different storage for it.
    bool changes_per_call() const {
      return kind == Kind::argument || kind == Kind::result || (is_transient() && meets_device);
    }
  };

  /// Views share their input's buffer, so one buffer can be several operands.
  struct Operand {
    int buffer;
    TensorSpec spec;
  };

  /// One default kernel, or one recipe.
  struct Task {
    Node node;
    std::shared_ptr<const Recipe> recipe{};
    std::vector<Operand> operands{};  ///< The inputs, then the outputs.
    int scratch = -1;                 ///< A buffer, if it needs one.
    double flops = 0;
    bool training = false;
    DeviceMemory* device = nullptr;  ///< Where its recipe runs, if not on the host.
    /// On a device: the outputs that overwrite temporaries, or arguments if those are donated.
    std::vector<Reuse> in_place{};
    bool downloads = false;  ///< It runs on the host, and reads what a device's task writes.

    std::span<const Operand> inputs() const {
      return std::span(operands).first(node.inputs().size());
    }
    std::span<const Operand> outputs() const {
      return std::span(operands).subspan(node.inputs().size());
    }
  };

  /// A result that takes an argument's memory if the caller donates that. Both are buffers.
  struct Donation {
    int argument;
    int result;
  };

  /// Tasks that one thread runs in order.
  using Segment = std::vector<int>;
  /// Segments that do not depend on each other. Several run side by side; one alone gets all the
  /// threads for its kernels.
  using Wave = std::vector<Segment>;

  int num_threads = 1;
  std::vector<Buffer> buffers{};
  std::vector<Task> folds{};  ///< They compute the folded buffers.
  std::vector<Task> tasks{};
  std::vector<Wave> waves{};
  /// For each wave, the transient buffers that meet a device and are no longer needed after it.
  /// Empty if no task runs on a device.
  std::vector<std::vector<int>> released{};
  std::vector<Operand> outputs{};  ///< The graph's, then the new states.
  Effects effects{};
  std::vector<int> keys{};  ///< A buffer for each of the draws.
  std::vector<Donation> donations{};
  /// How many tasks run on default kernels, by their operator's counter, if any part of the graph
  /// has a backend.
  std::map<std::atomic<std::int64_t>*, int> fallbacks{};
  std::size_t arena_bytes = 0;
  std::string strict_violation{};  ///< If `strict` forbids running this plan, the error message.

  bool uses_a_device() const;
};

struct PlanRequest {
  const BoundGraph& bound;
  const TensorSpecs& arguments;
  bool training;
  int num_threads;
  const ExecutorFlags& flags;
};

/// Infers shapes, compiles subgraphs, schedules, and lays out the arena.
Plan make_plan(const PlanRequest& request);

}  // namespace parton
