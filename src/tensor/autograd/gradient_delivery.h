// The end of a backward pass: hooks are called as their gradients become complete, and the slots
// change only when all is done.
#pragma once

#include <map>
#include <memory>

#include "tensor/autograd/gradient_slot.h"

namespace parton {

class GradientDelivery {
 public:
  using Slot = std::shared_ptr<GradientSlot>;

  /// Announces one more term of the slot's gradient. All come before the first add().
  void expect(const Slot& slot);
  /// One of those terms. An undefined one is zero.
  void add(const Slot& slot, const Tensor& term);
  /// Stores the gradients.
  void commit();

 private:
  struct Account {
    int terms_left = 0;
    GradientSum sum{};
    GradientSlot::Update update{};  // Once no term is left.
    SlotHooks hooks{};
  };

  void call(const SlotHook& hook) const;

  std::map<Slot, Account> accounts_;
  std::map<const SlotHook*, int> slots_left_;
};

}  // namespace parton
