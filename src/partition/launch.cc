#include "partition/launch.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "partition/core_partitioner.h"
#include "partition/devices.h"
#include "partition/recipe_hook.h"
#include "tensor/devices/device_memory.h"
#include "tensor/dispatch/observer.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// A kernel that computes no node, such as a change of layout, gets the name and block of the next
// that does.
std::vector<KernelCall> describe_kernels(const Recipe& recipe, const Node& node) {
  const Symbol body = inferred_body(node);
  std::vector<KernelInfo> kernels = recipe.kernels();
  if (kernels.size() <= 1) {
    kernels.resize(1, {"no kernel"});
    kernels[0].nodes.clear();
    for (const Node& inner : body.nodes()) {
      if (!inner.is_variable()) kernels[0].nodes.push_back(inner.index());
    }
  }
  std::vector<KernelCall> calls(kernels.size());
  const KernelCall last =
      describe_kernel(body.nodes().back().is_variable() ? node : body.nodes().back());
  for (std::size_t i = kernels.size(); i-- > 0;) {
    const KernelCall& next = i + 1 < calls.size() ? calls[i + 1] : last;
    KernelCall call{.site = next.site, .name = next.name, .op = "(layout)"};
    for (const int index : kernels[i].nodes) {
      const KernelCall part = describe_kernel(body.node(index));
      if (call.nodes.empty()) {
        call = part;
        continue;
      }
      call.nodes.push_back(part.name);
      if (std::ranges::count(call.blocks, part.site.block) == 0)
        call.blocks.push_back(part.site.block);
      call.outputs = part.outputs;
      call.flops += part.flops;
      call.bytes += part.bytes;
    }
    call.backend = node.subgraph()->backend;
    call.algorithm = std::move(kernels[i].algorithm);
    if (kernels[i].bytes > 0) call.bytes = kernels[i].bytes;
    calls[i] = std::move(call);
  }
  return calls;
}

void as_launch(const Node& node, FunctionRef<void()> work) {
  try {
    in_recipe_hook("launch", node, work);
  } catch (const InvalidValue&) {
    throw;
  } catch (const Error& error) {
    if (is_out_of_memory()) throw;
    throw DeviceError(error.what());
  }
}

// `device` is null for the host.
void launch_kernels(const Recipe& recipe, const Executable& executable, const Node& node,
                    Bindings bindings, DeviceMemory* device) {
  const auto launch = [&] { as_launch(node, [&] { executable.launch(bindings); }); };
  Observer* const observer = current_observer;
  if (observer == nullptr) return launch();

  const ObserverPause unobserved;
  const std::vector<KernelCall> calls = describe_kernels(recipe, node);
  if (calls.size() == 1) {
    if (device == nullptr) return observer->kernel(calls[0], launch);
    return as_launch(
        node, [&] { device->observe(*observer, calls[0], [&] { executable.launch(bindings); }); });
  }
  std::size_t watched = 0;
  const auto watch = [&](int kernel, FunctionRef<void()> work) {
    require(kernel >= 0 && kernel < std::ssize(calls), "it ran kernel {}, but lists {}", kernel,
            calls.size());
    ++watched;
    device == nullptr ? observer->kernel(calls[kernel], work)
                      : device->observe(*observer, calls[kernel], work);
  };
  const KernelWatcher watcher = watch;
  bindings.watcher = &watcher;
  launch();
  require(watched > 0, "backend '{}' lists {} kernels, but ran none through run_kernel()",
          node.subgraph()->backend, calls.size());
}

void show_values(const Node& node, std::span<const TensorView> inputs,
                 std::span<const TensorView> outputs) {
  Observer& observer = *current_observer;
  const ObserverPause unobserved;
  observer.computed(node, inputs, outputs);
}

std::vector<TensorView> host_views_of(const Tensors& tensors) {
  const ObserverPause unobserved;
  std::vector<TensorView> views;
  for (const Tensor& tensor : tensors) {
    views.push_back({storage_of(tensor)->data(), spec_of(tensor)});
  }
  return views;
}

// Binds packed weights in the place of inputs. No output may take the buffer of a packed weight.
void bind_packed_weights(const Tensors& packed, DeviceCall& call) {
  const std::size_t inputs = call.inputs.size();
  call.inputs.resize(std::max(inputs, packed.size()));
  for (int i = 0; i < std::ssize(packed); ++i) {
    if (!packed[i].defined() && std::cmp_less(i, inputs)) continue;
    require(packed[i].defined(), "entry {} is undefined, and has no input to stand for it", i);
    call.inputs[i] = packed[i];
    std::erase_if(call.in_place, [&](Reuse reuse) { return reuse.input == i; });
  }
}

}  // namespace

std::unique_ptr<Executable> prepare_recipe(const Recipe& recipe, const Node& node,
                                           const Tensors& weights) {
  return in_recipe_hook("prepare", node, [&] {
    std::unique_ptr<Executable> executable = recipe.prepare(weights);
    require(executable != nullptr, "it returned nothing");
    return executable;
  });
}

void launch_recipe(const Recipe& recipe, const Executable& executable, const Node& node,
                   const Bindings& bindings) {
  launch_kernels(recipe, executable, node, bindings, nullptr);
  if (current_observer != nullptr) show_values(node, bindings.inputs, bindings.outputs);
}

void launch_recipe(const Recipe& recipe, const Executable& executable, const Node& node,
                   const DeviceCall& call) {
  const DeviceChecks* const checks = device_checks_of(recipe);
  bool is_checked = true;
  DeviceCall bound = call;
  if (checks != nullptr) {
    in_recipe_hook("launch", node, [&] { is_checked = checks->check_on_host(call.inputs); });
    for (const TensorSpec& spec : checks->conditions()) {
      bound.outputs.push_back(call.device.blank(spec));
    }
  }
  in_recipe_hook("packed_weights", node,
                 [&] { bind_packed_weights(executable.packed_weights(), bound); });
  call.device.launch(
      {describe_hook("launch", node), bound.inputs, bound.outputs, recipe.scratch_bytes(),
       bound.in_place, call.filling, bound.inputs.size() - call.inputs.size()},
      [&](const Bindings& bindings) {
        launch_kernels(recipe, executable, node, bindings, &call.device);
      });
  if (!is_checked) {
    const Tensors conditions(bound.outputs.begin() + std::ssize(call.outputs), bound.outputs.end());
    for (const Tensor& condition : conditions) condition.data();  // Its error names the subgraph.
    in_recipe_hook("launch", node, [&] { checks->check(conditions, call.inputs); });
  }
  if (current_observer != nullptr && current_observer->watches_values()) {
    show_values(node, host_views_of(call.inputs), host_views_of(call.outputs));
  }
}

Tensors run_recipe(const Recipe& recipe, const Node& node, const Tensors& inputs,
                   std::optional<std::byte> filling) {
  Tensors weights(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.is_constant_input(i)) weights[i] = inputs[i];
  }
  const std::unique_ptr<Executable> executable = prepare_recipe(recipe, node, weights);
  Tensors outputs;
  if (DeviceMemory* const device = device_of(node)) {
    for (const TensorSpec& spec : node.output_specs()) outputs.push_back(device->blank(spec));
    launch_recipe(recipe, *executable, node, DeviceCall{*device, inputs, outputs, {}, filling});
    return outputs;
  }
  const auto fresh = [&](const TensorSpec& spec) {
    return Tensor::create(spec, [&](void* elements) {
      if (filling) std::fill_n(static_cast<std::byte*>(elements), spec.num_bytes(), *filling);
    });
  };
  for (const TensorSpec& spec : node.output_specs()) outputs.push_back(fresh(spec));
  const Tensor scratch = fresh({{static_cast<std::int64_t>(recipe.scratch_bytes())}, DType::uint8});
  launch_recipe(
      recipe, *executable, node,
      Bindings{host_views_of(inputs), host_views_of(outputs), storage_of(scratch)->data()});
  return outputs;
}

}  // namespace parton
