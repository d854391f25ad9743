// The collectors of one profile, and those that ship with Parton.
#pragma once

#include <vector>

#include <parton/profiler.h>

namespace parton::profiler {

std::unique_ptr<MetricCollector> os_collector();
/// It accepts or explains every name, so it is asked last.
std::unique_ptr<MetricCollector> papi_collector();

/// The end of the message for an unknown metric.
inline constexpr const char* other_metrics =
    "the metrics besides PAPI's are os::cpu_time_us, os::page_faults, os::context_switches, "
    "os::peak_memory_bytes, powercap::energy_joules and cpufreq::megahertz";

/// Finds each requested metric's collector.
class Collectors {
 public:
  struct Metric : MetricInfo {
    std::string name;
    int slot = -1;  ///< In what read() writes, if it is available.
  };

  explicit Collectors(const ProfileOptions& options);

  const std::vector<Metric>& metrics() const { return metrics_; }
  void read(std::vector<double>& values) const;

 private:
  struct Source {
    std::unique_ptr<MetricCollector> collector;
    std::size_t count;
  };

  std::vector<Source> sources_;
  std::vector<Metric> metrics_;
  int slots_ = 0;
};

}  // namespace parton::profiler
