// The devices that programs name, and those that results are placed on.
#pragma once

#include <parton/tensor.h>

namespace parton {

/// The device in whose own memory the tensor was computed, or null.
const Device::Impl* home_device_of(const Tensor& tensor);

/// A graph's results under `placement`. Without one, those in a device's own memory are placed
/// there, unless their readers would run there anyway, so that a loss and an optimizer follow the
/// block.
Tensors placed_as_computed(Tensors results, const Device::Impl* placement);

}  // namespace parton
