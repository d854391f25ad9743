#include "tensor/gradient_slot.h"

#include <cstring>

#include "tensor/tensor_impl.h"

namespace parton {

Tensor GradientSlot::read(const TensorSpec& spec) const {
  const std::lock_guard lock(mutex_);
  if (gradient_.defined() && gradient_.spec() == spec) return gradient_;
  return Tensor::create(spec, [&](void* elements) { std::memset(elements, 0, spec.num_bytes()); });
}

void GradientSlot::receive(const Tensor& gradient) {
  const std::lock_guard lock(mutex_);
  ++passes_;
  const bool adds = request_ == GradReq::add && gradient_.defined();
  if (adds && !gradient.defined()) return;
  gradient_ = adds && gradient_.spec() == gradient.spec()
                  ? invoke("elemwise_add", {gradient_, gradient})[0]
                  : gradient;
  // What is stored must not keep a tape alive, which would hold this slot in turn.
  if (gradient_.defined()) gradient_ = make_tensor(value_alone(gradient_));
}

void GradientSlot::clear() {
  const std::lock_guard lock(mutex_);
  gradient_ = {};
}

}  // namespace parton
