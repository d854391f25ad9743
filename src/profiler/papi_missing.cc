// What answers for PAPI's events in a build without it.
#include "profiler/collectors.h"

namespace parton::profiler {
namespace {

struct NoPapi final : MetricCollector {
  std::optional<MetricInfo> add(const std::string& /*name*/) override {
    return MetricInfo{
        .unavailable =
            std::string("Parton was built without PAPI; install libpapi-dev and build it again; ") +
            other_metrics};
  }
  void read(std::span<double> /*values*/) override {}
};

}  // namespace

std::unique_ptr<MetricCollector> papi_collector() { return std::make_unique<NoPapi>(); }

}  // namespace parton::profiler
