// Sources of the counters that a profile shows beside its times.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <parton/visibility.h>

namespace parton::profiler {

/// What a collector says about a metric that it knows.
struct MetricInfo {
  /// How readings become a kernel's value.
  enum class Kind {
    counter,  ///< A running total. A kernel gets the difference, and differences add up.
    gauge,  ///< A level, such as power. It is sampled after each kernel, and samples are averaged.
    peak,   ///< A high-water mark. The largest sample counts.
  };
  Kind kind = Kind::counter;
  std::string unavailable{};  ///< If it cannot be read: the cause, and the cure.
};

/// Reads metrics such as hardware counters. Each profile makes its own collector, and calls it only
/// from the profiling thread.
class PARTON_API MetricCollector {
 public:
  virtual ~MetricCollector();
  /// Starts to measure the named metric. Returns nothing if this collector does not know the name.
  virtual std::optional<MetricInfo> add(const std::string& name) = 0;
  /// Writes the present value of each available metric, in the order of the add() calls. Write NaN
  /// for a metric that could not be read, or throw if none could.
  virtual void read(std::span<double> values) = 0;
};

/// Called at most once for each profile, and must not return null.
using CollectorFactory = std::function<std::unique_ptr<MetricCollector>()>;

/// Makes a collector available to every profile, ahead of those that ship with Parton. A plugin may
/// call it. Throws if the name is taken.
PARTON_API void register_collector(const std::string& name, CollectorFactory factory);

/// The collector of `powercap::energy_joules` and `cpufreq::megahertz`, for a system whose sysfs is
/// mounted elsewhere than at /sys.
PARTON_API std::unique_ptr<MetricCollector> sysfs_collector(const std::filesystem::path& root);

}  // namespace parton::profiler
