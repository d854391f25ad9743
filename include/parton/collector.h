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

/// A collector's answer about a metric of its own.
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

/// One serves one profile, on that profile's thread.
class PARTON_API MetricCollector {
 public:
  virtual ~MetricCollector();
  /// Starts to measure the named metric. Nothing if the name is not one of this collector's.
  virtual std::optional<MetricInfo> add(const std::string& name) = 0;
  /// Writes the present value of each metric that it added and is available, in that order. NaN
  /// says that one could not be read; an exception says so of all.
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
