// Which device an operator runs on.
#pragma once

#include <atomic>
#include <string>

#include <parton/tensor.h>

#include "base/scoped_value.h"

namespace parton {

class Accelerator;
class DeviceMemory;

/// There is one for each device name, and it is never destroyed.
struct Device::Impl {
  std::string name;
  std::atomic<Accelerator*> accelerator{nullptr};  ///< Null for the CPU.
  DeviceMemory* memory = nullptr;                  ///< Null for a device that uses host memory.
};

const Device::Impl& cpu_device();
const Device::Impl& default_device();
void set_default_device(const Device::Impl& device);
/// How often set_default_device() has been called.
std::uint64_t default_device_changes();

/// The device that to() chose for an operator on these inputs, or null if it chose none.
const Device::Impl* placement_of(const Tensors& inputs);
/// Which of two placements wins: the CPU if either is the CPU, and otherwise the first that is set.
const Device::Impl* prevailing(const Device::Impl* first, const Device::Impl* second);
/// The lazy device that runs this thread's operators under that placement, or null if they run
/// eagerly on the CPU.
Accelerator* accelerator_for(const Device::Impl* placement);
/// The results of an operator inherit its placement.
Tensors placed(Tensors results, const Device::Impl* placement);
Tensor placed(Tensor result, const Device::Impl* placement);

/// While it lives, this thread's operators run at once on the CPU, and its pending graph is left
/// alone. Kernels, backends' hooks and data loaders compute that way.
struct CpuScope : ScopedValue<bool> {
  CpuScope();
  static bool is_active();
};

/// While it lives, operators run eagerly on the CPU, except those that are placed on a device with
/// memory of its own, whose inputs the CPU would have to download.
struct NearDataScope : ScopedValue<bool> {
  NearDataScope();
};

}  // namespace parton
