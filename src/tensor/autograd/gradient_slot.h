#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <parton/hook.h>
#include <parton/tensor.h>

#include "tensor/autograd/gradient_sum.h"

namespace parton {

class GradientSlot;

/// A function that a backward pass calls as soon as the gradients of all of `slots` are complete.
struct SlotHook {
  std::vector<std::weak_ptr<GradientSlot>> slots;
  std::function<void(const Tensors& gradients)> call;
};
using SlotHooks = std::vector<std::shared_ptr<const SlotHook>>;

/// Where a parameter or an attached tensor keeps its gradient. Thread-safe.
class GradientSlot {
 public:
  GradReq request() const { return request_; }
  void set_request(GradReq request) { request_ = request; }

  /// The stored gradient, or zeros if there is none of that spec.
  Tensor read(const TensorSpec& spec) const;
  void clear();
  /// How many backward passes have reached this slot.
  std::uint64_t passes() const { return passes_; }

  /// One pass's gradient, written or added as requested. An undefined tensor is zero.
  struct Update {
    Tensor received;
    GradientSum sum;
    Tensor value;           ///< The value of `sum`.
    std::uint64_t version;  ///< The slot's version when this was prepared.
  };
  /// prepare() computes the new gradient, and commit() stores it.
  Update prepare(const Tensor& gradient) const;
  void commit(const Update& update);

  SlotHooks hooks() const;
  static HookHandle attach(SlotHook hook);

 private:
  Update combined(const Tensor& gradient) const;

  std::atomic<GradReq> request_{GradReq::null};
  std::atomic<std::uint64_t> passes_{0};
  mutable std::mutex mutex_;
  GradientSum sum_;
  Tensor gradient_;
  std::uint64_t version_ = 0;
  SlotHooks hooks_;
};

}  // namespace parton
