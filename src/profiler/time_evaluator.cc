#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <ostream>
#include <thread>

#include <parton/device.h>
#include <parton/timing.h>

#include "base/error.h"
#include "base/storage.h"
#include "profiler/clock.h"

namespace parton::profiler {
namespace {

constexpr std::int64_t most_calls = std::int64_t{1} << 30;

void check_timing_options(const TimingOptions& options) {
  const auto at_least = [](const char* name, double value, double least) {
    require(value >= least && std::isfinite(value),
            "time_evaluator: {} is {}, but must be {} or more", name, value, least);
  };
  at_least("number", static_cast<double>(options.number), 1);
  at_least("repeat", options.repeat, 1);
  at_least("min_repeat_ms", options.min_repeat_ms, 0);
  at_least("limit_zero_time_iterations", options.limit_zero_time_iterations, 0);
  at_least("cooldown_interval_ms", options.cooldown_interval_ms, 0);
  at_least("repeats_to_cooldown", options.repeats_to_cooldown, 1);
}

class Evaluator {
 public:
  Evaluator(FunctionRef<void()> work, const TimingOptions& options)
      : work_(work),
        options_(options),
        other_memory_(options.cache_flush_bytes),
        number_(options.number) {}

  std::int64_t number() const { return number_; }

  void call() const {
    work_();
    mark_step();
  }

  double sample_ms() {
    for (int zeros = 0;;) {
      const Batch batch = run_batch();
      const bool gives_up = batch.elapsed_ms == 0 ? ++zeros >= options_.limit_zero_time_iterations
                                                  : number_ >= most_calls;
      if (batch.elapsed_ms >= options_.min_repeat_ms || gives_up) {
        return batch.work_ms / static_cast<double>(number_);
      }
      if (batch.elapsed_ms == 0) continue;  // Zero says nothing about how far to grow.
      const double growth = std::max(1.1 * options_.min_repeat_ms / batch.elapsed_ms, 1.5);
      number_ = static_cast<std::int64_t>(std::min(std::ceil(growth * static_cast<double>(number_)),
                                                   static_cast<double>(most_calls)));
    }
  }

 private:
  struct Batch {
    double work_ms;
    double elapsed_ms;  // With the flushes, or a quick call would need thousands of them.
  };

  double milliseconds_for(FunctionRef<void()> work) const {
    const auto now = [&] { return options_.clock ? options_.clock() : steady_nanoseconds(); };
    const std::int64_t start = now();
    work();
    return static_cast<double>(std::max<std::int64_t>(now() - start, 0)) / 1e6;
  }

  // Line by line, since memset may write around the caches.
  void flush_caches() const {
    volatile std::byte* const bytes = other_memory_.data();
    for (std::size_t i = 0; i < other_memory_.size(); i += 64) bytes[i] = std::byte{1};
  }

  Batch run_batch() const {
    const bool flushes = other_memory_.size() > 0;
    double cold_ms = 0;
    const double elapsed_ms = milliseconds_for([&] {
      for (std::int64_t i = 0; i < number_; ++i) {
        if (!flushes) {
          call();
          continue;
        }
        flush_caches();
        cold_ms += milliseconds_for([&] {
          call();
          synchronize();
        });
      }
      synchronize();
    });
    return {flushes ? cold_ms : elapsed_ms, elapsed_ms};
  }

  FunctionRef<void()> work_;
  const TimingOptions& options_;
  Storage other_memory_;
  std::int64_t number_;
};

Timing summarize(const std::vector<double>& samples, std::int64_t number) {
  std::vector<double> sorted = samples;
  std::ranges::sort(sorted);
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return {.samples_ms = samples,
          .median_ms = std::midpoint(sorted[(sorted.size() - 1) / 2], sorted[sorted.size() / 2]),
          .mean_ms = mean,
          .stddev_ms = std::sqrt(squares / count),
          .min_ms = sorted.front(),
          .max_ms = sorted.back(),
          .number = number};
}

}  // namespace

Timing time_evaluator(FunctionRef<void()> work, const TimingOptions& options) {
  check_timing_options(options);
  Evaluator evaluator(work, options);
  evaluator.call();
  synchronize();
  std::vector<double> samples;
  for (int taken = 0; taken < options.repeat; ++taken) {
    if (taken > 0 && taken % options.repeats_to_cooldown == 0) {
      std::this_thread::sleep_for(
          std::chrono::duration<double, std::milli>(options.cooldown_interval_ms));
    }
    samples.push_back(evaluator.sample_ms());
  }
  return summarize(samples, evaluator.number());
}

std::ostream& operator<<(std::ostream& out, const Timing& timing) {
  return out << fmt::format(
             "median {:.4g} ms, mean {:.4g} (deviation {:.2g}, from {:.4g} to {:.4g}); {} samples "
             "of {} calls",
             timing.median_ms, timing.mean_ms, timing.stddev_ms, timing.min_ms, timing.max_ms,
             timing.samples_ms.size(), timing.number);
}

}  // namespace parton::profiler
