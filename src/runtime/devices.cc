#include "runtime/devices.h"

#include <algorithm>
#include <list>

#include "base/error.h"
#include "runtime/lazy_device.h"
#include "tensor/devices/device_memory.h"
#include "tensor/lazy/pending.h"
#include "tensor/lazy/placement.h"

namespace parton {
namespace {

// Tensors, traces and pending graphs point to these, so none is ever destroyed.
struct Devices {
  std::recursive_mutex mutex;  // Loading a backend runs its code.
  std::list<Device::Impl> names;
  std::list<LazyDevice> accelerators;

  static Devices& get() {
    static Devices& devices = *new Devices;
    return devices;
  }

  Device::Impl* find(std::string_view name) {
    const auto found = std::ranges::find(names, name, &Device::Impl::name);
    return found != names.end() ? &*found : nullptr;
  }

  // Without options, a device that exists stays as it is.
  const Device::Impl& open(std::string_view name, const Options* options) {
    const std::lock_guard lock(mutex);
    if (options == nullptr && find(name) != nullptr) return *find(name);
    LazyDevice& fresh = accelerators.emplace_back(name, options != nullptr ? *options : Options());
    const Step& step = fresh.step();
    const std::string& own_name =
        step.device != nullptr ? step.device->name() : step.backend->name();
    Device::Impl* device = find(own_name);
    if (device != nullptr && options == nullptr) {  // "opencl:0" is "opencl".
      accelerators.remove_if([&](const LazyDevice& other) { return &other == &fresh; });
      return *device;
    }
    if (device == nullptr) {
      device = &names.emplace_back();
      device->name = own_name;
      device->memory = step.device;
    }
    if (Accelerator* const replaced = device->accelerator.exchange(&fresh)) {
      static_cast<LazyDevice*>(replaced)->retire();
    }
    return *device;
  }
};

}  // namespace

const Device::Impl* home_device_of(const Tensor& tensor) {
  const DeviceMemory* const home = DeviceMemory::home_of(tensor);
  if (home == nullptr) return nullptr;
  const Device::Impl& usual = default_device();
  return usual.memory == home ? &usual : &Devices::get().open(home->name(), nullptr);
}

Tensors placed_as_computed(Tensors results, const Device::Impl* placement) {
  if (placement != nullptr || RemoteMemory::first() == nullptr) {
    return placed(std::move(results), placement);
  }
  for (Tensor& result : results) {
    const Device::Impl* const home = home_device_of(result);
    if (home != nullptr && home->accelerator != accelerator_for(nullptr))
      result = placed(result, home);
  }
  return results;
}

Device::Device(std::string_view name)
    : impl_(name == cpu_device().name ? &cpu_device() : &Devices::get().open(name, nullptr)) {}

void load_module(std::string_view backend, const Options& options) {
  flush_pending(flush_cause::other_device);
  with_context([] { return "load_module"; },
               [&] {
                 const bool is_cpu = backend == cpu_device().name;
                 require(!is_cpu || options.empty(), "the CPU takes no options, but got {{{}}}",
                         to_string(options));
                 set_default_device(is_cpu ? cpu_device() : Devices::get().open(backend, &options));
               });
}

}  // namespace parton
