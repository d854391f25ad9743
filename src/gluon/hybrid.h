// A HybridBlock's state: its flags, its steps, and the graphs that follow from them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/once_cache.h"
#include "gluon/block_impl.h"
#include "gluon/hybrid_partitions.h"
#include "tensor/tracing/trace.h"

namespace parton {

/// The arguments of hybridize() or optimize_for(). Constructing one checks backend and kwargs.
struct HybridizeRequest {
  template <bool Clears>
  HybridizeRequest(const BlockFlags<Clears>& flags, const Options& kwargs)
      : active(flags.active),
        clear(flags.clear),
        step(step_for(flags.backend, kwargs, flags.active)),
        update_flags([flags](ExecutorFlags& present) { present.update(flags); }) {}

  bool active;
  bool clear;
  std::optional<Step> step;
  std::function<void(ExecutorFlags&)> update_flags;

 private:
  static std::optional<Step> step_for(const std::string& backend, const Options& kwargs,
                                      bool active);
};

/// Thread-safe. hybridize() and optimize_for() make a new state, and calls that are under way end
/// on the old one. No call holds the lock while it traces or partitions.
class Hybrid {
 public:
  explicit Hybrid(Block::Impl& block) : block_(block) {}

  /// Throws if hybridize() would.
  void check(const HybridizeRequest& request) const;
  void hybridize(const HybridizeRequest& request);
  PartitionReport optimize_for(const Tensors& inputs, const HybridizeRequest& request);

  /// Runs the block: as a graph if it is active, and otherwise eagerly.
  /// `cache` is an active one, or null.
  Tensors call(const Tensors& given, KVCache* cache);

  struct InferenceGraph {
    BoundGraph bound;
    Guards guards;
    bool reads_cache = false;
  };
  /// The partitioned inference trace for the latest signature, with its specs.
  InferenceGraph inference_graph();
  InferenceGraph inference_graph(const TensorSpecs& specs, CacheUse cache);

  bool is_active() const;
  PlanReport latest_plan() const;
  std::vector<std::shared_ptr<Parameter>> made_parameters() const;
  void warn_of_idle_hooks() const;

 private:
  static constexpr std::size_t max_traces = 32;
  static constexpr int traces_before_warning = 10;

  using Lock = std::unique_lock<std::recursive_mutex>;

  /// One trace.
  struct Variant {
    const Guards guards;
    const BoundGraph source;
    const CacheUse cache;
    const bool adds_to_cache;  ///< Its last output holds the new keys and values.
    Partitions partitions{};
  };

  /// A parameter whose value a pass has worked into the graph.
  struct BakedParameter {
    std::string name;
    std::string backend;
    std::shared_ptr<Cell> cell;
    std::uint64_t version;
  };

  struct State {
    bool active = false;
    ExecutorFlags flags{};
    std::vector<Step> steps{};
    std::size_t proven_steps = 0;  ///< How many have been applied at least once.
    std::vector<std::shared_ptr<Variant>> variants{};  ///< The latest used comes first.
    int structure_version = 0;
    int stale_traces = 0;
    std::vector<MadeParameter> made{};
    std::vector<std::shared_ptr<Parameter>> made_parameters{};  ///< In step with `made`.
    std::vector<BakedParameter> baked{};
  };

  struct Draft;

  // These need the lock, and those that take it release it for a while.
  std::shared_ptr<State> after(const HybridizeRequest& request) const;
  std::shared_ptr<Variant> find_variant(State& state, const CallKind& call) const;
  std::shared_ptr<Variant> find_or_trace(State& state, const CallKind& call, Lock& lock);
  void drop_stale_variants(State& state) const;
  Partitions::Shared partition_for(State& state, Variant& variant, const CallKind& call,
                                   const Tensors& values, Lock& lock);
  void commit(State& state, Variant& variant, const CallKind& call, const Draft& draft) const;
  static void warn_of_changed_baked_parameters(State& state);

  /// Runs `work`, without the lock. If that fails because the cached trace refuses the call's
  /// shapes, it traces the forward on them, so that the error is the one that an eager call gets.
  void explaining_shapes(const Variant& variant, const CallKind& call, FunctionRef<void()> work);

  Block::Impl& block_;
  std::recursive_mutex changes_;        // Held for the whole of hybridize() and optimize_for().
  mutable std::recursive_mutex mutex_;  // A handler of warnings may ask about the block.
  KeyedMutex<bool> tracers_;  // A forward may write to members, so one is traced at a time.
  KeyedMutex<CallKey> partitioners_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
  std::optional<TensorSpecs> signature_;
  CacheUse signature_cache_;
  std::optional<PlanReport> latest_plan_;
};

}  // namespace parton
