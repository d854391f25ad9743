// Calling a backend's code for one subgraph.
#pragma once

#include <string>

#include <parton/symbol.h>

#include "base/error.h"
#include "tensor/dispatch/mode.h"
#include "tensor/lazy/placement.h"

namespace parton {

inline std::string describe_hook(const char* hook, const Node& node) {
  return fmt::format("backend '{}': {}() of subgraph '{}'", node.subgraph()->backend, hook,
                     node.name());
}

/// Names the backend, the hook and the node in any error.
template <class Work>
auto in_recipe_hook(const char* hook, const Node& node, const Work& work) {
  const RecordingSwitch unrecorded(false);  // A backend may compute with Parton's operators.
  const CpuScope here;
  return with_context([&] { return describe_hook(hook, node); }, work);
}

}  // namespace parton
