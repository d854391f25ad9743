// Preparing and launching recipes, in the host's memory or on a device.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <parton/recipe.h>

namespace parton {

class DeviceMemory;

/// Calls prepare(), and names the backend and the node in any error.
std::unique_ptr<Executable> prepare_recipe(const Recipe& recipe, const Node& node,
                                           const Tensors& weights);
/// The same for launch(), whose failure is a DeviceError. This thread's observer, if there is one,
/// sees each kernel.
void launch_recipe(const Recipe& recipe, const Executable& executable, const Node& node,
                   const Bindings& bindings);

/// What Bindings is for the host. DeviceMemory::Launch explains the members.
struct DeviceCall {
  DeviceMemory& device;
  Tensors inputs{};
  Tensors outputs{};
  std::vector<Reuse> in_place{};
  std::optional<std::byte> filling{};
};
/// Queues the launch. It waits for the device only to check values that the host does not have.
void launch_recipe(const Recipe& recipe, const Executable& executable, const Node& node,
                   const DeviceCall& call);

/// Prepares and launches once, wherever the recipe runs. With `filling`, outputs and scratch memory
/// start out as that byte.
Tensors run_recipe(const Recipe& recipe, const Node& node, const Tensors& inputs,
                   std::optional<std::byte> filling = {});

}  // namespace parton
