#include "partition/devices.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "partition/plugins.h"
#include "tensor/devices/device_memory.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

bool has_chosen_device(const Backend& backend, const Options& options) {
  const auto index = options.get<std::int64_t>(device_option, 0);
  return index >= 0 && index < std::ssize(backend.devices());
}

}  // namespace

DeviceName::DeviceName(std::string_view text) : backend(text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return;
  const std::optional<std::int64_t> number = parse_integer(text.substr(colon + 1));
  if (!number) return;
  backend.resize(colon);
  index = number;
}

Backend& Backend::set_devices(FindDevices find) {
  require(find != nullptr, "backend '{}': set_devices() got an empty function", name_);
  add_option(device_option, 0, "which of the backend's devices it runs on");
  find_devices_ = std::move(find);
  return *this;
}

std::vector<DeviceDriver*> Backend::devices() const {
  if (!has_own_memory()) return {};
  static auto& mutex = *new std::recursive_mutex;  // Tensors may outlive every static object.
  static auto& known = *new std::map<const Backend*, std::vector<DeviceDriver*>>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(this); found != known.end()) return found->second;
  const TracePause eager;
  std::vector<DeviceDriver*> drivers;
  const auto describe = [&] { return fmt::format("backend '{}': finding its devices", name_); };
  for (std::unique_ptr<DeviceDriver>& driver : with_context(describe, find_devices_)) {
    require(driver != nullptr, "{}: one is null", describe());
    const std::string name = drivers.empty() ? name_ : fmt::format("{}:{}", name_, drivers.size());
    drivers.push_back(&(new DeviceMemory(name_, name, std::move(driver)))->driver());
  }
  return known[this] = drivers;
}

DeviceMemory* chosen_device(const Backend& backend, const Options& options) {
  if (!backend.has_own_memory()) return nullptr;
  const std::vector<DeviceDriver*> drivers = backend.devices();
  const auto index = options.get<std::int64_t>(device_option, 0);
  if (has_chosen_device(backend, options)) return &DeviceMemory::of(*drivers[index]);
  require(!drivers.empty(), "backend '{}' has found no device on this machine", backend.name());
  std::vector<std::string> listed;
  listed.reserve(drivers.size());
  for (const DeviceDriver* const driver : drivers) {
    listed.push_back(fmt::format("{} ({})", listed.size(), driver->description()));
  }
  fail("backend '{}' has no device {}; its devices are: {}", backend.name(), index, join(listed));
}

const Backend* available_backend(const Subgraph& subgraph) {
  const Backend* const backend =
      subgraph.backend.empty() ? nullptr : try_find_backend(subgraph.backend);
  const bool lacks_device = backend != nullptr && backend->has_own_memory() &&
                            !has_chosen_device(*backend, subgraph.options);
  return lacks_device ? nullptr : backend;
}

DeviceMemory* device_of(const Node& node) {
  const Backend* const backend = available_backend(*node.subgraph());
  return backend != nullptr ? chosen_device(*backend, node.subgraph()->options) : nullptr;
}

}  // namespace parton
