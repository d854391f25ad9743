// A HybridBlock's state: its flags, its steps, and the graphs that follow from them.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gluon/block_impl.h"
#include "partition/step.h"
#include "runtime/lazy_device.h"
#include "runtime/recorder.h"
#include "tensor/tracing/trace.h"

namespace parton {

/// The arguments of hybridize() or optimize_for(). Constructing one checks backend and kwargs.
struct HybridizeRequest {
  HybridizeRequest(const HybridizeFlags& flags, const Options& kwargs);

  HybridizeFlags flags;
  std::optional<Step> step;
};

/// Thread-safe. Every change is made on a copy of the state, which then takes its place.
class Hybrid {
 public:
  explicit Hybrid(Block::Impl& block) : block_(block) {}

  /// Throws if hybridize() would.
  void check(const HybridizeRequest& request) const;
  void hybridize(const HybridizeRequest& request);
  PartitionReport optimize_for(const Tensors& inputs, const HybridizeRequest& request);

  /// Runs the block: as a graph if it is active, and otherwise eagerly.
  Tensors call(const Tensors& inputs);

  struct InferenceGraph {
    BoundGraph bound;
    Guards guards;
  };
  /// The partitioned inference trace for the latest signature, with its specs.
  InferenceGraph inference_graph();

  bool is_active() const;
  PlanReport latest_plan() const;
  std::vector<std::shared_ptr<Parameter>> made_parameters() const;
  void warn_of_idle_hooks() const;

 private:
  static constexpr std::size_t max_traces = 32;
  static constexpr int traces_before_warning = 10;

  struct Executors {
    std::shared_ptr<CachedOp> unrecorded;
    std::shared_ptr<Recorder> recorded;
  };

  /// One trace, with the first `steps_applied` steps applied.
  struct Variant {
    Guards guards;
    BoundGraph bound;
    std::size_t steps_applied = 0;
    Executors executors{};
    /// Without steps of its own it follows the device. That is no part of what it exports.
    mutable const LazyDevice* device = nullptr;
    mutable Executors device_executors{};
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
    std::vector<std::shared_ptr<const Variant>> variants{};  ///< The latest used comes first.
    int structure_version = 0;
    int stale_traces = 0;
    std::vector<MadeParameter> made{};
    std::vector<std::shared_ptr<Parameter>> made_parameters{};  ///< In step with `made`.
    std::vector<BakedParameter> baked{};
  };

  // These need the lock.
  State after(const HybridizeRequest& request) const;
  std::shared_ptr<const Variant> ready_variant(const TensorSpecs& specs, bool training);
  std::shared_ptr<const Variant> build_variant(const Samples& samples, bool training);
  Executors executors_for(const Variant& variant, const Tensors& inputs, const TensorSpecs& specs);
  void drop_stale_variants(State& state) const;
  Variant find_or_trace(State& state, const Samples& samples, bool training) const;
  PartitionReport apply_next_step(State& state, Variant& variant, const Samples& samples) const;
  static void keep(State& state, Variant variant);
  void warn_of_changed_baked_parameters();

  Block::Impl& block_;
  mutable std::recursive_mutex mutex_;  // A forward being traced may ask about its own block.
  State state_;
  std::optional<TensorSpecs> signature_;
  std::optional<PlanReport> latest_plan_;
};

}  // namespace parton
