#include "runtime/workspace.h"

#include <algorithm>
#include <cstring>
#include <list>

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

void run_default_kernel(const Node& node, const KernelArgs& args) {
  const auto work = [&] { run_kernel(*node.kernel(), args); };
  try {
    current_observer == nullptr ? work() : observe_kernel(node, args, work);
  } catch (const Error& error) {
    std::string problem = error.what();
    if (problem.starts_with(node.op() + ':'))
      problem.replace(0, node.op().size(), node.written_op());
    rethrow_at({location_of(node), problem});
  }
}

// An observer may repeat a kernel and then look at its inputs, so none may be overwritten.
struct InputsApart {
  InputsApart(std::span<const TensorView> inputs, std::span<const TensorView> outputs)
      : views(inputs.begin(), inputs.end()) {
    for (TensorView& view : views) {
      if (view.size() == 0 || std::ranges::count(outputs, view.data, &TensorView::data) == 0)
        continue;
      const Storage& copy = copies.emplace_back(view.spec.num_bytes());
      view.data = std::memcpy(copy.data(), view.data, copy.size());
    }
  }

  std::vector<TensorView> views;
  std::list<Storage> copies;
};

}  // namespace

void Workspace::bind(const Plan& plan, const std::shared_ptr<const PlanWeights>& weights) {
  weights_.reset();
  if (plan.arena_bytes > (arena_ ? arena_->size() : 0)) arena_.emplace(plan.arena_bytes);
  addresses_.assign(plan.buffers.size(), nullptr);
  per_call_storage_.resize(plan.buffers.size());
  per_call_buffers_.clear();
  for (int i = 0; i < std::ssize(plan.buffers); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    if (changes_per_call(buffer.kind)) {
      per_call_buffers_.push_back(i);
    } else if (!buffer.is_in_arena()) {
      addresses_[i] = weights->tensors[i].impl().storage->data();
    } else if (arena_) {
      addresses_[i] = arena_->data() + buffer.offset;
    }
  }
  views_.clear();
  first_view_.clear();
  per_call_views_.clear();
  for (const Plan::Task& task : plan.tasks) {
    first_view_.push_back(views_.size());
    for (const Plan::Operand& operand : task.operands) {
      if (changes_per_call(plan.buffers[operand.buffer].kind)) {
        per_call_views_.push_back({views_.size(), operand.buffer});
      }
      views_.push_back({addresses_[operand.buffer], operand.spec});
    }
  }
  weights_ = weights;
}

void Workspace::run_task(const Plan& plan, const PlanWeights& weights, int index) const {
  const Plan::Task& task = plan.tasks[index];
  const std::span<const TensorView> views(views_.data() + first_view_[index], task.operands.size());
  std::span inputs = views.first(task.node.inputs().size());
  const std::span outputs = views.subspan(inputs.size());
  std::optional<InputsApart> apart;
  if (current_observer != nullptr) inputs = apart.emplace(inputs, outputs).views;
  std::byte* const scratch = task.scratch < 0 ? nullptr : addresses_[task.scratch];
  if (task.recipe) {
    return launch_recipe(*task.recipe, *weights.executables[index], task.node,
                         {inputs, outputs, scratch});
  }
  run_default_kernel(task.node, {.inputs = inputs,
                                 .outputs = outputs,
                                 .scratch = scratch,
                                 .num_threads = plan.num_threads,
                                 .training = task.training});
}

Tensors Workspace::run(const Plan& plan, const PlanWeights& weights, const Tensors& arguments,
                       std::span<const Plan::Donation> donations) {
  for (const auto [argument, result] : donations) {
    per_call_storage_[result] = storage_of(arguments[plan.buffers[argument].argument]);
    per_call_storage_[result]->renew();
  }
  for (const int index : per_call_buffers_) {
    const Plan::Buffer& buffer = plan.buffers[index];
    if (per_call_storage_[index]) continue;
    per_call_storage_[index] = buffer.kind == Kind::argument
                                   ? storage_of(arguments[buffer.argument])
                                   : std::make_shared<Storage>(buffer.bytes);
  }
  for (const Patch patch : per_call_views_) {
    views_[patch.view].data = per_call_storage_[patch.buffer]->data();
  }
  Tensors outputs;  // Made first, since nothing may fail once an argument is overwritten.
  outputs.reserve(plan.outputs.size());
  for (const Plan::Operand& output : plan.outputs) {
    const std::shared_ptr<Storage>& storage = per_call_storage_[output.buffer];
    outputs.push_back(storage ? make_tensor({.spec = output.spec, .storage = storage})
                              : as_operand(weights.tensors[output.buffer], output));
  }
  for (const int buffer : plan.keys) {
    const std::uint64_t key = draw_random_key();
    std::memcpy(addresses_[buffer], &key, sizeof key);
  }

  const CpuScope here;
  const int threads = current_observer == nullptr ? plan.num_threads : 1;
  for (const Plan::Wave& wave : plan.waves) {
    parallel_for(std::ssize(wave), threads, [&](std::int64_t segment, int /*worker*/) {
      for (const int task : wave[segment]) run_task(plan, weights, task);
    });
  }
  for (const int index : per_call_buffers_) per_call_storage_[index] = nullptr;
  return outputs;
}

}  // namespace parton
