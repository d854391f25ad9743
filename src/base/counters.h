#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/process_mutex.h"

namespace parton {

/// Counts by name.
class Tally {
 public:
  /// The reference stays valid, so a hot path can look it up once.
  std::atomic<std::int64_t>& operator[](std::string_view name);
  /// The counts that are above zero.
  std::map<std::string, std::int64_t> counts() const;

 private:
  mutable ProcessMutex mutex_;
  std::map<std::string, std::atomic<std::int64_t>, std::less<>> counts_;
};

/// The latest few lines.
class RecentLines {
 public:
  void add(std::string line);
  std::vector<std::string> lines() const;

 private:
  mutable ProcessMutex mutex_;
  std::vector<std::string> lines_;
};

/// What metrics() reports.
struct Counters {
  std::atomic<std::int64_t> graphs_launched;
  std::atomic<std::int64_t> recipes_compiled;
  std::atomic<std::int64_t> recipes_loaded;
  std::atomic<std::int64_t> recipe_cache_hits;
  std::atomic<std::int64_t> recipe_evictions;
  std::atomic<std::int64_t> traces;
  std::atomic<std::int64_t> trace_evictions;
  std::atomic<std::int64_t> plans;
  std::atomic<std::int64_t> plan_evictions;
  std::atomic<std::int64_t> lazy_graphs_compiled;
  std::atomic<std::int64_t> lazy_operators_compiled;
  std::atomic<std::int64_t> lazy_graph_evictions;
  std::atomic<std::int64_t> disk_cache_hits;
  std::atomic<std::int64_t> disk_cache_misses;
  std::atomic<std::int64_t> compile_nanoseconds;
  std::atomic<std::int64_t> bytes_to_device;
  std::atomic<std::int64_t> bytes_from_device;
  std::atomic<std::int64_t> device_launches;
  std::atomic<std::int64_t> device_waits;
  std::atomic<std::size_t> device_bytes;  ///< For memory_stats().
  Tally fallbacks;
  Tally flushes;
  RecentLines recompiles;
};

inline Counters& counters = *new Counters;  // Never destroyed: static objects may still count.

}  // namespace parton
