// What partitioning and execution did. All of it is printable.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include <parton/visibility.h>

namespace parton {

/// Which nodes went into which subgraph, and why each other node stayed out.
struct PARTON_API PartitionReport {
  /// A node's name, operator and block path. They are copies, so the report outlives the graph.
  struct NodeEntry {
    std::string name;
    std::string op;
    std::string block;
    std::string reason{};  ///< For a node that stayed out.
  };
  /// One subgraph. The counts are those of its node, so the option dedup_subgraph changes them.
  struct SubgraphEntry {
    std::string name;
    std::vector<NodeEntry> nodes;
    int num_inputs = 0;
    int num_outputs = 0;
    double share = 0;  ///< Of the graph's estimated arithmetic, from 0 to 1.
    /// What its recipe says it runs. Empty if the body runs on the default kernels.
    std::vector<std::string> kernels{};
  };

  /// A node that a pass replaced by an approximation, such as a quantized layer.
  struct RewriteEntry {
    std::string name;
    std::string op;
    std::string block;
    std::string form;  ///< What it became.
    double error = 0;  ///< RMS error, relative to the RMS of the exact values.
    /// The size of its weights. A weight that nodes share counts for the first of them.
    std::int64_t bytes_before = 0;
    std::int64_t bytes_after = 0;
  };

  std::string backend{};
  std::vector<SubgraphEntry> subgraphs{};  ///< Those that this call made.
  /// Every other operator, and earlier subgraphs. For a backend without a partitioner, the nodes
  /// that its passes declined.
  std::vector<NodeEntry> left_out{};
  std::vector<std::string> added_parameters{};  ///< By the backend's passes, in this call.
  std::vector<RewriteEntry> rewritten{};        ///< In the graph's order.
  std::vector<std::string> notes{};             ///< From the backend's passes.

  /// How many nodes the subgraphs hold.
  int claimed_nodes() const;
  /// The subgraphs' share of the arithmetic.
  double claimed_share() const;
  /// Over all of `rewritten`.
  std::int64_t bytes_saved() const;
  /// At most `count` of `rewritten`, by falling error.
  std::vector<RewriteEntry> largest_errors(std::size_t count) const;
};

/// How a hybridized block ran its latest call. A plan is its graph made ready for one set of
/// shapes, and a segment is a run of operators that one thread executes in order.
struct PlanReport {
  int forward_segments = 0;
  int backward_segments = 0;    ///< 0 for a call that was not recorded.
  bool inlined = false;         ///< Whether it was recorded operator by operator.
  std::size_t arena_bytes = 0;  ///< What static_alloc keeps between calls for it; otherwise 0.
  int concurrent_segments = 0;  ///< How many of the segments may run side by side.
  bool prebound = false;        ///< Whether it reused addresses that static_shape had bound.
  int cached_traces = 0;        ///< How many traces the block holds.
  int cached_plans = 0;         ///< How many plans the trace that ran holds.
};

/// Totals for the process.
struct Metrics {
  std::int64_t graphs_launched = 0;
  /// A lazy device's graph that contains no backend's recipe counts as one recipe.
  std::int64_t recipes_compiled = 0;
  std::int64_t recipes_loaded = 0;  ///< From the disk cache or load_recipes(), and not compiled.
  /// A lazy device's graph that was compiled before counts as one hit.
  std::int64_t recipe_cache_hits = 0;
  /// Operators that ran on the default kernels although a device or a backend was asked for.
  std::int64_t cpu_fallbacks = 0;
  /// Each cache is bounded. Evictions that keep rising mean more shapes than it holds.
  std::int64_t recipe_evictions = 0;
  std::int64_t traces = 0;
  std::int64_t trace_evictions = 0;
  std::int64_t plans = 0;
  std::int64_t plan_evictions = 0;
  std::int64_t lazy_graphs_compiled = 0;
  std::int64_t lazy_operators_compiled = 0;  ///< In all of those graphs.
  std::int64_t lazy_graph_evictions = 0;
  /// Both stay 0 unless PARTON_RECIPE_CACHE names a folder.
  std::int64_t disk_cache_hits = 0;
  std::int64_t disk_cache_misses = 0;
  double compile_seconds = 0;  ///< Tracing, partitioning, compiling and planning.
  /// These stay 0 unless a device has memory of its own.
  std::int64_t bytes_to_device = 0;
  std::int64_t bytes_from_device = 0;
  std::int64_t device_launches = 0;
  std::int64_t device_waits = 0;  ///< How often the host has waited for a device.

  /// cpu_fallbacks by operator, and the lazy graphs that ran by what made them run. Names with a
  /// count of 0 are absent.
  std::map<std::string, std::int64_t> fallbacks_by_operator{};
  std::map<std::string, std::int64_t> flushes_by_cause{};
  /// For the latest 32 lazy graphs that resembled a cached one: what differed from the nearest.
  std::vector<std::string> recompiles{};
};
/// A snapshot, from any thread. Totals are never reset: subtract an earlier one.
PARTON_API Metrics metrics();

/// For people to read: the wording may change between versions.
PARTON_API std::ostream& operator<<(std::ostream& out, const PartitionReport& report);
PARTON_API std::ostream& operator<<(std::ostream& out, const PlanReport& report);
PARTON_API std::ostream& operator<<(std::ostream& out, const Metrics& metrics);

}  // namespace parton
