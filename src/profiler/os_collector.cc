// What the operating system counts for the whole process.
#include <algorithm>
#include <array>
#include <ctime>
#include <sys/resource.h>

#include "profiler/collectors.h"

namespace parton::profiler {
namespace {

// getrusage() would give it only to the scheduler's last tick.
double cpu_time_us(const rusage& /*usage*/) {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

struct Counter {
  std::string_view name;
  MetricInfo::Kind kind;
  double (*read)(const rusage& usage);
};

constexpr std::array<Counter, 4> os_counters{
    {{"os::cpu_time_us", MetricInfo::Kind::counter, cpu_time_us},
     {"os::page_faults", MetricInfo::Kind::counter,
      [](const rusage& usage) { return static_cast<double>(usage.ru_minflt + usage.ru_majflt); }},
     {"os::context_switches", MetricInfo::Kind::counter,
      [](const rusage& usage) { return static_cast<double>(usage.ru_nvcsw + usage.ru_nivcsw); }},
     {"os::peak_memory_bytes", MetricInfo::Kind::peak,
      [](const rusage& usage) { return static_cast<double>(usage.ru_maxrss) * 1024; }}}};

class OsCollector final : public MetricCollector {
 public:
  std::optional<MetricInfo> add(const std::string& name) override {
    const auto* const found = std::ranges::find(os_counters, name, &Counter::name);
    if (found == os_counters.end()) return std::nullopt;
    chosen_.push_back(found);
    return MetricInfo{found->kind};
  }

  void read(std::span<double> values) override {
    rusage usage{};
    if (getrusage(RUSAGE_SELF, &usage) != 0) return;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = chosen_[i]->read(usage);
  }

 private:
  std::vector<const Counter*> chosen_;
};

}  // namespace

std::unique_ptr<MetricCollector> os_collector() { return std::make_unique<OsCollector>(); }

}  // namespace parton::profiler
