// Timing a piece of work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <vector>

#include <parton/function_ref.h>
#include <parton/visibility.h>

namespace parton::profiler {

/// time_evaluator() throws for a negative setting, and for no calls or no samples.
struct TimingOptions {
  std::int64_t number = 10;  ///< Calls in a batch, which is timed as one.
  int repeat = 1;            ///< Samples, each from one batch.
  double min_repeat_ms = 0;  ///< A shorter batch is dropped, and `number` grows.
  /// A sample is 0 once this many of its batches have measured no time at all.
  int limit_zero_time_iterations = 100;
  double cooldown_interval_ms = 0;  ///< A sleep between samples,
  int repeats_to_cooldown = 1;      ///< after every so many.
  /// Writes this much other memory before every call, outside its time, so that each one is cold.
  std::size_t cache_flush_bytes = 0;
  std::function<std::int64_t()> clock{};  ///< In nanoseconds. By default, the steady clock.
};

/// The time of one call. Printable.
struct Timing {
  std::vector<double> samples_ms{};  ///< In the order in which they were taken.
  double median_ms = 0;
  double mean_ms = 0;
  double stddev_ms = 0;
  double min_ms = 0;
  double max_ms = 0;
  std::int64_t number = 0;  ///< Calls in a batch, after any growth.
};

/// Calls `work` once untimed, and then in batches. On a lazy device, each call includes the graph
/// that it leaves pending. A batch ends when the devices have done its work.
PARTON_API Timing time_evaluator(FunctionRef<void()> work, const TimingOptions& options = {});

/// One line, without a newline.
PARTON_API std::ostream& operator<<(std::ostream& out, const Timing& timing);

}  // namespace parton::profiler
