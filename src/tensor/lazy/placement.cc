#include "tensor/lazy/placement.h"

#include "base/error.h"
#include "tensor/autograd/tape.h"
#include "tensor/devices/device_memory.h"
#include "tensor/lazy/pending.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

std::atomic<const Device::Impl*> chosen_default;
std::atomic<std::uint64_t> defaults_chosen;
thread_local bool kept_on_cpu = false;
thread_local bool kept_near_data = false;

Tensor with_placement(const Tensor& tensor, const Device::Impl* placement) {
  Tensor::Impl impl = value_alone(tensor);
  impl.placement = placement;
  impl.origin = tensor.impl().origin;
  return make_tensor(std::move(impl));
}

Tensor moved(const Tensor& tensor, const Device::Impl* placement) {
  const Device::Impl* const source = tensor.impl().placement;
  if (placement == &cpu_device() && is_pending(tensor)) flush_pending(flush_cause::move);
  Tensor result = with_placement(with_origin(tensor, {}), placement);
  if (!recording_mode()) return result;
  return record("a move between devices", {tensor}, {result}, [source](const TapeNode::Call& call) {
    return Tensors{moved(call.output_grads[0], source)};
  })[0];
}

}  // namespace

const Device::Impl& cpu_device() {
  static const Device::Impl& cpu = *new Device::Impl{"cpu"};  // Outlives static tensors.
  return cpu;
}

const Device::Impl& default_device() {
  const Device::Impl* const chosen = chosen_default;
  return chosen != nullptr ? *chosen : cpu_device();
}

void set_default_device(const Device::Impl& device) {
  chosen_default = &device;
  ++defaults_chosen;
}

std::uint64_t default_device_changes() { return defaults_chosen; }

const Device::Impl* prevailing(const Device::Impl* first, const Device::Impl* second) {
  return second != nullptr && (first == nullptr || second == &cpu_device()) ? second : first;
}

const Device::Impl* placement_of(const Tensors& inputs) {
  const Device::Impl* chosen = nullptr;
  for (const Tensor& input : inputs) chosen = prevailing(chosen, input.impl().placement);
  return chosen;
}

Accelerator* accelerator_for(const Device::Impl* placement) {
  if (kept_near_data && (placement == nullptr || placement->memory == nullptr)) return nullptr;
  if (placement == nullptr) placement = chosen_default;
  if (placement == nullptr || kept_on_cpu || Trace::current() != nullptr) return nullptr;
  return placement->accelerator;
}

Tensors placed(Tensors results, const Device::Impl* placement) {
  if (placement == nullptr) return results;
  for (Tensor& result : results) result = with_placement(result, placement);
  return results;
}

Tensor placed(Tensor result, const Device::Impl* placement) {
  return placement == nullptr ? std::move(result) : with_placement(result, placement);
}

CpuScope::CpuScope() : ScopedValue(kept_on_cpu, true) {}

bool CpuScope::is_active() { return kept_on_cpu; }

NearDataScope::NearDataScope() : ScopedValue(kept_near_data, true) {}

std::string Device::name() const { return impl_->name; }

Device Tensor::device() const {
  require(impl().trace == 0,
          "a hybridized forward cannot ask for a tensor's device: one trace serves them all");
  return Device(impl().placement != nullptr ? *impl().placement : default_device());
}

Tensor Tensor::to(const Device& device) const {
  require(impl().trace == 0,
          "a hybridized forward runs on one device; call to() on its inputs or its results");
  Tensor result = moved(*this, &device.impl());
  if (is_pending(result)) return result;
  DeviceMemory* const memory = device.impl().memory;
  memory != nullptr ? memory->receive(result) : void(result.data());
  return result;
}

}  // namespace parton
