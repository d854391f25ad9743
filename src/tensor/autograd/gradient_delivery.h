// Collects the gradients of a backward pass for their slots. A hook is called as soon as its
// gradients are complete, but the slots change only when the whole pass has succeeded.
#pragma once

#include <map>
#include <memory>

#include "tensor/autograd/gradient_slot.h"

namespace parton {

class GradientDelivery {
 public:
  using Slot = std::shared_ptr<GradientSlot>;

  /// Announces one more term of the slot's gradient. All calls come before the first add().
  void expect(const Slot& slot);
  /// Adds an announced term. An undefined one is zero.
  void add(const Slot& slot, const Tensor& term);
  /// Stores the gradients.
  void commit();

 private:
  struct Account {
    int terms_left = 0;
    GradientSum sum{};
    GradientSlot::Update update{};  // Set once no term is left.
    SlotHooks hooks{};
  };

  void call(const SlotHook& hook) const;

  std::map<Slot, Account> accounts_;
  std::map<const SlotHook*, int> slots_left_;
};

}  // namespace parton
