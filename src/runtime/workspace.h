#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/storage.h"
#include "runtime/weights.h"

namespace parton {

/// The memory and the kernel arguments of one call at a time.
class Workspace {
 public:
  /// Gets the arena, and works out every address that does not change from call to call.
  void bind(const Plan& plan, const std::shared_ptr<const PlanWeights>& weights);
  bool is_bound_to(const std::shared_ptr<const PlanWeights>& weights) const {
    return weights_.lock() == weights;
  }

  /// Runs the plan and weights given to bind(), which the caller keeps alive, and returns the
  /// plan's outputs. If it throws, the arguments in `donations` are unchanged.
  Tensors run(const Plan& plan, const PlanWeights& weights, const Tensors& arguments,
              std::span<const Plan::Donation> donations);

 private:
  struct Patch {
    std::size_t view;
    int buffer;
  };

  std::byte* address_in_arena(const Plan::Buffer& buffer) const;
  void get_storage(const Plan& plan, const Tensors& arguments,
                   std::span<const Plan::Donation> donations);
  Tensor tensor_of(const Plan::Operand& operand, const PlanWeights& weights) const;
  void run_on_host(const Plan& plan, const PlanWeights& weights, int index);
  void run_on_device(const Plan& plan, const PlanWeights& weights, int index,
                     std::span<const Plan::Donation> donations) const;

  std::weak_ptr<const PlanWeights> weights_;  // An idle workspace must not keep old weights alive.
  std::optional<Storage> arena_;
  std::vector<TensorView> views_;        // The operands of every task on the host.
  std::vector<std::size_t> first_view_;  // By task.
  std::vector<int> per_call_buffers_;    // The buffers whose storage changes with each call.
  std::vector<Patch> per_call_views_;    // Their views, except where a device writes them.
  std::vector<std::shared_ptr<Storage>> per_call_storage_;  // By buffer, during a call.
};

}  // namespace parton
