#include "tensor/autograd/gradient_delivery.h"

#include "tensor/dispatch/mode.h"

namespace parton {

void GradientDelivery::expect(const Slot& slot) {
  Account& account = accounts_[slot];
  if (++account.terms_left > 1) return;
  account.hooks = slot->hooks();
  for (const auto& hook : account.hooks) ++slots_left_[hook.get()];
}

void GradientDelivery::add(const Slot& slot, const Tensor& term) {
  const RecordingSwitch unrecorded(false);
  Account& account = accounts_.at(slot);
  account.sum.add(term);
  if (--account.terms_left > 0) return;
  account.update = slot->prepare(account.sum.value());
  for (const auto& hook : account.hooks) {
    if (--slots_left_[hook.get()] == 0) call(*hook);
  }
}

void GradientDelivery::call(const SlotHook& hook) const {
  Tensors gradients;
  for (const std::weak_ptr<GradientSlot>& slot : hook.slots) {
    const auto found = accounts_.find(slot.lock());
    gradients.push_back(found == accounts_.end() ? Tensor() : found->second.update.value);
  }
  hook.call(gradients);
}

void GradientDelivery::commit() {
  const RecordingSwitch unrecorded(false);
  for (const auto& [slot, account] : accounts_) slot->commit(account.update);
}

}  // namespace parton
