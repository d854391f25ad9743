#include "tensor/autograd/gradient_slot.h"

#include <algorithm>
#include <cstring>

#include "tensor/values/tensor_impl.h"

namespace parton {

Tensor GradientSlot::read(const TensorSpec& spec) const {
  const std::lock_guard lock(mutex_);
  if (gradient_.defined() && gradient_.spec() == spec) return gradient_;
  return Tensor::create(spec, [&](void* elements) { std::memset(elements, 0, spec.num_bytes()); });
}

void GradientSlot::clear() {
  const std::lock_guard lock(mutex_);
  sum_ = {};
  gradient_ = {};
  ++version_;
}

GradientSlot::Update GradientSlot::combined(const Tensor& gradient) const {
  Update update{gradient, {}, {}, version_};
  if (request_ == GradReq::add && gradient_.defined()) {
    if (!gradient.defined()) return {gradient, sum_, gradient_, version_};
    if (gradient_.spec() == gradient.spec()) update.sum = sum_;
  }
  // What is stored must not keep a tape alive, which would hold this slot in turn.
  if (gradient.defined()) update.sum.add(make_tensor(value_alone(gradient)));
  update.value = update.sum.value();
  return update;
}

GradientSlot::Update GradientSlot::prepare(const Tensor& gradient) const {
  const std::lock_guard lock(mutex_);
  return combined(gradient);
}

void GradientSlot::commit(const Update& update) {
  const std::lock_guard lock(mutex_);
  const Update latest = update.version == version_ ? update : combined(update.received);
  sum_ = latest.sum;
  gradient_ = latest.value;
  ++version_;
  ++passes_;
}

SlotHooks GradientSlot::hooks() const {
  const std::lock_guard lock(mutex_);
  return hooks_;
}

HookHandle GradientSlot::attach(SlotHook hook) {
  const auto shared = std::make_shared<const SlotHook>(std::move(hook));
  const auto set_attached = [shared](bool attached) {
    for (const std::weak_ptr<GradientSlot>& member : shared->slots) {
      const std::shared_ptr<GradientSlot> slot = member.lock();
      if (!slot) continue;
      const std::lock_guard lock(slot->mutex_);
      std::erase(slot->hooks_, shared);
      if (attached) slot->hooks_.push_back(shared);
    }
  };
  set_attached(true);
  return HookHandle([set_attached] { set_attached(false); });
}

}  // namespace parton
