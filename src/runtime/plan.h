// A graph made ready to run on one set of shapes, in one mode.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include <parton/recipe.h>

#include "tensor/tracing/bound_graph.h"

namespace parton {

/// Immutable once built, and shared by all threads. It holds no weights and no memory.
struct Plan {
  struct Buffer {
    enum class Kind {
      argument,   ///< The caller's: `index` is its position.
      weight,     ///< Whatever is_weight(): `index` is its binding.
      folded,     ///< Computed from weights alone, ahead of the calls.
      temporary,  ///< In the arena, at `offset`.
      result,     ///< Fresh in each call, because it outlives the call.
    };
    Kind kind;
    int index = -1;
    std::size_t bytes = 0;
    std::size_t offset = 0;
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
    std::vector<Operand> operands{};  ///< The inputs, the outputs, then any new states.
    int scratch = -1;                 ///< A buffer, if it needs one.
    int random_draw = -1;             ///< Which of the call's keys it uses, if any.
    double flops = 0;
    bool training = false;

    std::span<const Operand> inputs() const {
      return std::span(operands).first(node.inputs().size());
    }
    std::span<const Operand> writes() const {
      return std::span(operands).subspan(node.inputs().size());
    }
  };

  struct StateUpdate {
    std::shared_ptr<Cell> cell;
    Operand observed;
    double momentum;
  };

  /// Tasks that one thread runs in order.
  using Segment = std::vector<int>;
  /// Segments that do not depend on each other. Several run side by side; one alone gets all the
  /// threads for its kernels.
  using Wave = std::vector<Segment>;

  bool training = false;
  int num_threads = 1;
  std::vector<Buffer> buffers{};
  std::vector<Task> folds{};  ///< They compute the folded buffers.
  std::vector<Task> tasks{};
  std::vector<Wave> waves{};
  std::vector<Operand> outputs{};
  std::vector<StateUpdate> state_updates{};  ///< In program order.
  int random_draws = 0;
  /// How many tasks run on default kernels, by their operator's counter, if any part of the graph
  /// has a backend.
  std::map<std::atomic<std::int64_t>*, int> fallbacks{};
  std::size_t arena_bytes = 0;
  std::string strict_violation{};  ///< Why it must not run, if it must not.
};

struct PlanRequest {
  const BoundGraph& bound;
  const TensorSpecs& arguments;
  bool training;
  int num_threads;
  int bulk_size;
  bool on_device;
  const std::vector<std::string>& strict_backends;
};

/// The message for running the node on the default kernels, if it is a subgraph of one of these
/// backends, and otherwise nothing.
std::string strict_violation(const Node& node, const std::vector<std::string>& strict_backends,
                             std::string_view reason);

/// Infers shapes, compiles subgraphs, schedules, and lays out the arena.
Plan make_plan(const PlanRequest& request);

}  // namespace parton
