#include <ostream>

#include <parton/report.h>

#include "base/counters.h"
#include "base/error.h"

namespace parton {
namespace {

void print_counts(std::ostream& out, const std::map<std::string, std::int64_t>& counts) {
  for (const auto& [name, count] : counts) out << fmt::format("  {}: {}\n", name, count);
}

}  // namespace

Metrics metrics() {
  Metrics all{.graphs_launched = counters.graphs_launched,
              .recipes_compiled = counters.recipes_compiled,
              .recipes_loaded = counters.recipes_loaded,
              .recipe_cache_hits = counters.recipe_cache_hits,
              .recipe_evictions = counters.recipe_evictions,
              .traces = counters.traces,
              .trace_evictions = counters.trace_evictions,
              .plans = counters.plans,
              .plan_evictions = counters.plan_evictions,
              .lazy_graphs_compiled = counters.lazy_graphs_compiled,
              .lazy_operators_compiled = counters.lazy_operators_compiled,
              .lazy_graph_evictions = counters.lazy_graph_evictions,
              .disk_cache_hits = counters.disk_cache_hits,
              .disk_cache_misses = counters.disk_cache_misses,
              .compile_seconds = static_cast<double>(counters.compile_nanoseconds) * 1e-9,
              .bytes_to_device = counters.bytes_to_device,
              .bytes_from_device = counters.bytes_from_device,
              .device_launches = counters.device_launches,
              .device_waits = counters.device_waits,
              .fallbacks_by_operator = counters.fallbacks.counts(),
              .flushes_by_cause = counters.flushes.counts(),
              .recompiles = counters.recompiles.lines()};
  for (const auto& [op, count] : all.fallbacks_by_operator) all.cpu_fallbacks += count;
  return all;
}

std::ostream& operator<<(std::ostream& out, const Metrics& metrics) {
  out << fmt::format(
      "graphs launched: {}\n"
      "traces: {} made, {} evicted\n"
      "plans: {} made, {} evicted\n"
      "lazy graphs: {} compiled ({} operators), {} evicted\n"
      "recipes: {} compiled, {} loaded, {} cache hits, {} evicted\n"
      "disk cache: {} hits, {} misses\n"
      "compile time: {:.3f} s\n"
      "operators that fell back to the CPU: {}\n",
      metrics.graphs_launched, metrics.traces, metrics.trace_evictions, metrics.plans,
      metrics.plan_evictions, metrics.lazy_graphs_compiled, metrics.lazy_operators_compiled,
      metrics.lazy_graph_evictions, metrics.recipes_compiled, metrics.recipes_loaded,
      metrics.recipe_cache_hits, metrics.recipe_evictions, metrics.disk_cache_hits,
      metrics.disk_cache_misses, metrics.compile_seconds, metrics.cpu_fallbacks);
  print_counts(out, metrics.fallbacks_by_operator);
  if (metrics.device_launches > 0 || metrics.bytes_to_device > 0) {
    out << fmt::format("devices: {} launches, {} bytes up, {} bytes down, {} waits\n",
                       metrics.device_launches, metrics.bytes_to_device, metrics.bytes_from_device,
                       metrics.device_waits);
  }
  if (!metrics.flushes_by_cause.empty()) out << "flushes, by cause:\n";
  print_counts(out, metrics.flushes_by_cause);
  if (!metrics.recompiles.empty()) out << "the latest recompiles:\n";
  for (const std::string& line : metrics.recompiles) out << "  " << line << '\n';
  return out;
}

std::ostream& operator<<(std::ostream& out, const PlanReport& report) {
  return out << fmt::format(
             "segments: {} forward ({} side by side), {} backward{}\n"
             "arena: {} bytes kept between calls{}\n"
             "cached: {} traces, {} plans\n",
             report.forward_segments, report.concurrent_segments, report.backward_segments,
             report.inlined ? ", inlined" : "", report.arena_bytes,
             report.prebound ? ", addresses bound ahead" : "", report.cached_traces,
             report.cached_plans);
}

}  // namespace parton
