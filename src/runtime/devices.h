// The devices that programs name, and those that results are placed on.
#pragma once

#include <parton/tensor.h>

namespace parton {

/// The device in whose own memory the tensor was computed, or null.
const Device::Impl* home_device_of(const Tensor& tensor);

/// Gives a graph's results `placement`. If that is null, results in a device's own memory are
/// placed on that device, unless it is the default anyway. A loss and an optimizer then run where
/// the block did.
Tensors placed_as_computed(Tensors results, const Device::Impl* placement);

}  // namespace parton
