// The devices of backends that have memory of their own.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <parton/backend.h>

namespace parton {

class DeviceMemory;

/// The option that Backend::set_devices() declares.
inline constexpr const char* device_option = "device";

/// "opencl:1" is a backend and the index of a device.
struct DeviceName {
  explicit DeviceName(std::string_view text);

  std::string backend;
  std::optional<std::int64_t> index;
};

/// The device that a backend's options choose, or null for a backend in the host's memory. Throws,
/// with those that there are, if it is missing.
DeviceMemory* chosen_device(const Backend& backend, const Options& options);

/// The backend of a subgraph, or null if this machine lacks it or the chosen device.
const Backend* available_backend(const Subgraph& subgraph);
/// Where a subgraph node's recipe runs, or null for the host.
DeviceMemory* device_of(const Node& node);

}  // namespace parton
