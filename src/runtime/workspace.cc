#include "runtime/workspace.h"

#include <parton/threads.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "partition/recipes.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/observer.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

using Kind = Plan::Buffer::Kind;

bool changes_per_call(Kind kind) { return kind == Kind::argument || kind == Kind::result; }

}  // namespace

void Workspace::bind(const std::shared_ptr<const Plan>& plan,
                     const std::shared_ptr<const PlanWeights>& weights) {
  weights_.reset();
  if (plan->arena_bytes > (arena_ ? arena_->size() : 0)) arena_.emplace(plan->arena_bytes);
  addresses_.assign(plan->buffers.size(), nullptr);
  per_call_storage_.resize(plan->buffers.size());
  per_call_buffers_.clear();
  for (int i = 0; i < std::ssize(plan->buffers); ++i) {
    const Plan::Buffer& buffer = plan->buffers[i];
    if (changes_per_call(buffer.kind)) {
      per_call_buffers_.push_back(i);
    } else if (buffer.kind != Kind::temporary) {
      addresses_[i] = weights->tensors[i].impl().storage->data();
    } else if (arena_) {
      addresses_[i] = arena_->data() + buffer.offset;
    }
  }
  views_.clear();
  first_view_.clear();
  per_call_views_.clear();
  for (const Plan::Task& task : plan->tasks) {
    first_view_.push_back(views_.size());
    for (const Plan::Operand& operand : task.operands) {
      if (changes_per_call(plan->buffers[operand.buffer].kind)) {
        per_call_views_.push_back({views_.size(), operand.buffer});
      }
      views_.push_back({addresses_[operand.buffer], operand.spec});
    }
  }
  random_keys_.resize(plan->random_draws);
  weights_ = weights;
}

void Workspace::run_task(const Plan& plan, const PlanWeights& weights, int index) const {
  const Plan::Task& task = plan.tasks[index];
  const std::span<const TensorView> views(views_.data() + first_view_[index], task.operands.size());
  const std::span inputs = views.first(task.node.inputs().size());
  const std::span outputs = views.subspan(inputs.size(), task.node.num_outputs());
  std::byte* const scratch = task.scratch < 0 ? nullptr : addresses_[task.scratch];
  if (task.recipe) {
    return launch_recipe(*task.recipe, *weights.executables[index], task.node,
                         {inputs, outputs, scratch});
  }
  const KernelArgs args{.inputs = inputs,
                        .outputs = outputs,
                        .new_states = views.subspan(inputs.size() + outputs.size()),
                        .scratch = scratch,
                        .num_threads = plan.num_threads,
                        .training = task.training,
                        .random_key = task.random_draw < 0 ? 0 : random_keys_[task.random_draw]};
  const auto work = [&] { run_kernel(*task.node.kernel(), args); };
  try {
    current_observer == nullptr ? work() : observe_kernel(task.node, args, work);
  } catch (const Error& error) {
    rethrow_at({location_of(task.node), error.what()});
  }
}

Tensors Workspace::run(const Plan& plan, const PlanWeights& weights, const Tensors& arguments,
                       std::span<const std::uint64_t> random_keys) {
  for (const int index : per_call_buffers_) {
    const Plan::Buffer& buffer = plan.buffers[index];
    per_call_storage_[index] = buffer.kind == Kind::argument
                                   ? storage_of(arguments[buffer.index])
                                   : std::make_shared<Storage>(buffer.bytes);
  }
  for (const Patch patch : per_call_views_) {
    views_[patch.view].data = per_call_storage_[patch.buffer]->data();
  }
  for (std::size_t i = 0; i < random_keys_.size(); ++i) {
    random_keys_[i] = i < random_keys.size() ? random_keys[i] : draw_random_key();
  }

  const CpuScope here;
  const int threads = current_observer == nullptr ? plan.num_threads : 1;
  for (const Plan::Wave& wave : plan.waves) {
    parallel_for(std::ssize(wave), threads, [&](std::int64_t segment, int /*worker*/) {
      for (const int task : wave[segment]) run_task(plan, weights, task);
    });
  }

  const auto tensor_of = [&](const Plan::Operand& operand) {
    const std::shared_ptr<Storage>& storage = per_call_storage_[operand.buffer];
    return storage ? make_tensor({.spec = operand.spec, .storage = storage})
                   : as_operand(weights.tensors[operand.buffer], operand);
  };
  Tensors outputs;
  outputs.reserve(plan.outputs.size());
  for (const Plan::Operand& output : plan.outputs) outputs.push_back(tensor_of(output));
  for (const Plan::StateUpdate& update : plan.state_updates) {
    update.cell->blend(tensor_of(update.observed), update.momentum);
  }
  for (const int index : per_call_buffers_) per_call_storage_[index] = nullptr;
  return outputs;
}

}  // namespace parton
