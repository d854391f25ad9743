#include "profiler/collectors.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/registry.h"

namespace parton::profiler {
namespace {

std::vector<CollectorFactory> factories_for(const ProfileOptions& options) {
  constexpr auto table = registry::Table::collectors;
  std::vector<CollectorFactory> factories = options.collectors;
  for (const std::string& name : registry::names(table)) {
    factories.push_back(*static_cast<const CollectorFactory*>(registry::find(table, name)));
  }
  factories.insert(factories.end(),
                   {os_collector, [] { return sysfs_collector("/sys"); }, papi_collector});
  return factories;
}

}  // namespace

MetricCollector::~MetricCollector() = default;

void register_collector(const std::string& name, CollectorFactory factory) {
  require(factory != nullptr, "register_collector: '{}' has no factory", name);
  registry::add(registry::Table::collectors, {name},
                std::make_shared<CollectorFactory>(std::move(factory)));
}

Collectors::Collectors(const ProfileOptions& options) {
  std::vector<std::string> open;
  for (const std::string& name : options.metrics) {
    if (std::ranges::count(open, name) == 0) open.push_back(name);
  }
  for (const CollectorFactory& factory : factories_for(options)) {
    if (open.empty()) break;
    Source source{factory ? factory() : nullptr, 0};
    require(source.collector != nullptr, "a collector's factory gave nothing");
    std::vector<std::string> declined;
    for (const std::string& name : open) {
      std::optional<MetricInfo> info;
      try {
        info = source.collector->add(name);
      } catch (...) {
        info = {.unavailable = "its collector failed: " + current_exception_text()};
      }
      if (!info) {
        declined.push_back(name);
        continue;
      }
      metrics_.push_back({*info, name, info->unavailable.empty() ? slots_++ : -1});
      if (info->unavailable.empty()) ++source.count;
    }
    open = std::move(declined);
    if (source.count > 0) sources_.push_back(std::move(source));
  }
}

void Collectors::read(std::vector<double>& values) const {
  values.assign(slots_, NAN);
  std::span<double> rest = values;
  for (const Source& source : sources_) {
    try {
      source.collector->read(rest.first(source.count));
    } catch (...) {  // Everything else is still measured.
      std::ranges::fill(rest.first(source.count), NAN);
    }
    rest = rest.subspan(source.count);
  }
}

}  // namespace parton::profiler
