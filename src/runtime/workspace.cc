#include "runtime/workspace.h"

#include <algorithm>
#include <cstring>
#include <list>

#include <parton/threads.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "partition/launch.h"
#include "tensor/devices/device_memory.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/observer.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

using Kind = Plan::Buffer::Kind;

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

std::byte* Workspace::address_in_arena(const Plan::Buffer& buffer) const {
  return arena_ ? arena_->data() + buffer.offset : nullptr;
}

void Workspace::bind(const Plan& plan, const std::shared_ptr<const PlanWeights>& weights) {
  weights_.reset();
  if (plan.arena_bytes > (arena_ ? arena_->size() : 0)) arena_.emplace(plan.arena_bytes);
  per_call_storage_.resize(plan.buffers.size());
  per_call_buffers_.clear();
  for (int i = 0; i < std::ssize(plan.buffers); ++i) {
    if (plan.buffers[i].changes_per_call()) per_call_buffers_.push_back(i);
  }
  views_.clear();
  first_view_.clear();
  per_call_views_.clear();
  for (const Plan::Task& task : plan.tasks) {
    first_view_.push_back(views_.size());
    if (task.device != nullptr) continue;
    const Executable* const executable = weights->executables[&task - plan.tasks.data()].get();
    for (const auto& [index, spec] : task.operands) {
      const Plan::Buffer& buffer = plan.buffers[index];
      const auto position = static_cast<int>(views_.size() - first_view_.back());
      std::byte* address = nullptr;
      if (buffer.is_in_arena()) {
        address = address_in_arena(buffer);
      } else if (!buffer.changes_per_call()) {
        const bool is_unread = executable != nullptr && task.node.is_constant_input(position) &&
                               !executable->reads_weight(position);
        if (!is_unread) address = weights->tensors[index].impl().storage->data();
      } else if (buffer.writer == nullptr) {
        per_call_views_.push_back({views_.size(), index});
      }
      views_.push_back({address, spec});
    }
  }
  weights_ = weights;
}

void Workspace::get_storage(const Plan& plan, const Tensors& arguments,
                            std::span<const Plan::Donation> donations) {
  for (const auto [argument, result] : donations) {
    if (plan.buffers[result].writer != nullptr) continue;  // Its launch takes the buffer over.
    per_call_storage_[result] = storage_of(arguments[plan.buffers[argument].argument]);
    per_call_storage_[result]->data();  // It may be on a device.
    per_call_storage_[result]->renew();
  }
  for (const int index : per_call_buffers_) {
    const Plan::Buffer& buffer = plan.buffers[index];
    if (per_call_storage_[index]) continue;
    per_call_storage_[index] =
        buffer.kind == Kind::argument ? storage_of(arguments[buffer.argument])
        : buffer.writer != nullptr    ? buffer.writer->blank_storage(buffer.bytes)
                                      : std::make_shared<Storage>(buffer.bytes);
  }
}

Tensor Workspace::tensor_of(const Plan::Operand& operand, const PlanWeights& weights) const {
  const std::shared_ptr<Storage>& storage = per_call_storage_[operand.buffer];
  return storage ? make_tensor({.spec = operand.spec, .storage = storage})
                 : as_operand(weights.tensors[operand.buffer], operand);
}

void Workspace::run_on_host(const Plan& plan, const PlanWeights& weights, int index) {
  const Plan::Task& task = plan.tasks[index];
  const std::span<TensorView> views(views_.data() + first_view_[index], task.operands.size());
  std::span<const TensorView> inputs = views.first(task.node.inputs().size());
  const std::span<const TensorView> outputs = views.subspan(inputs.size());
  for (std::size_t i = 0; task.downloads && i < inputs.size(); ++i) {
    const int buffer = task.operands[i].buffer;
    if (plan.buffers[buffer].writer != nullptr) views[i].data = per_call_storage_[buffer]->data();
  }
  for (std::size_t i = 0; current_observer != nullptr && i < inputs.size(); ++i) {
    const Tensor& weight = weights.tensors[task.operands[i].buffer];
    if (views[i].data == nullptr && weight.defined()) views[i].data = storage_of(weight)->data();
  }
  std::optional<InputsApart> apart;
  if (current_observer != nullptr) inputs = apart.emplace(inputs, outputs).views;
  std::byte* const scratch =
      task.scratch < 0 ? nullptr : address_in_arena(plan.buffers[task.scratch]);
  if (task.recipe) {
    return launch_recipe(*task.recipe, *weights.executables[index], task.node,
                         Bindings{inputs, outputs, scratch});
  }
  run_default_kernel(task.node, {.inputs = inputs,
                                 .outputs = outputs,
                                 .scratch = scratch,
                                 .num_threads = plan.num_threads,
                                 .training = task.training});
}

void Workspace::run_on_device(const Plan& plan, const PlanWeights& weights, int index,
                              std::span<const Plan::Donation> donations) const {
  const Plan::Task& task = plan.tasks[index];
  DeviceCall call{*task.device};
  for (const Plan::Operand& input : task.inputs()) call.inputs.push_back(tensor_of(input, weights));
  for (const Plan::Operand& output : task.outputs()) {
    call.outputs.push_back(tensor_of(output, weights));
  }
  for (const Reuse reuse : task.in_place) {
    const int buffer = task.inputs()[reuse.input].buffer;
    const bool is_free = plan.buffers[buffer].is_transient() ||
                         std::ranges::count(donations, buffer, &Plan::Donation::argument) > 0;
    if (is_free && current_observer == nullptr) call.in_place.push_back(reuse);
  }
  launch_recipe(*task.recipe, *weights.executables[index], task.node, call);
}

Tensors Workspace::run(const Plan& plan, const PlanWeights& weights, const Tensors& arguments,
                       std::span<const Plan::Donation> donations) {
  get_storage(plan, arguments, donations);
  for (const Patch patch : per_call_views_) {
    views_[patch.view].data = per_call_storage_[patch.buffer]->data();
  }
  Tensors outputs;  // Made first, since nothing may fail once an argument is overwritten.
  outputs.reserve(plan.outputs.size());
  for (const Plan::Operand& output : plan.outputs) outputs.push_back(tensor_of(output, weights));
  for (const int index : plan.keys) {
    const Plan::Buffer& buffer = plan.buffers[index];
    const std::uint64_t key = draw_random_key();
    std::memcpy(buffer.is_in_arena() ? address_in_arena(buffer) : per_call_storage_[index]->data(),
                &key, sizeof key);
  }

  const CpuScope here;
  const int threads = current_observer == nullptr ? plan.num_threads : 1;
  for (std::size_t index = 0; index < plan.waves.size(); ++index) {
    const Plan::Wave& wave = plan.waves[index];
    parallel_for(std::ssize(wave), threads, [&](std::int64_t segment, int /*worker*/) {
      for (const int task : wave[segment]) {
        plan.tasks[task].device == nullptr ? run_on_host(plan, weights, task)
                                           : run_on_device(plan, weights, task, donations);
      }
    });
    if (plan.released.empty()) continue;
    for (const int buffer : plan.released[index]) per_call_storage_[buffer] = nullptr;
  }
  for (const int index : per_call_buffers_) per_call_storage_[index] = nullptr;
  return outputs;
}

}  // namespace parton
