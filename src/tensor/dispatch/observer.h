// How the profiler sees what a thread runs.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

#include "base/scoped_value.h"
#include "tensor/dispatch/site.h"

namespace parton {

struct DeviceTime;

/// A default kernel, one kernel of a recipe, or a transfer.
struct KernelCall {
  Site site;
  std::string name;
  std::string op;
  std::vector<std::string> nodes{};   ///< The names of the nodes that it computes.
  std::vector<std::string> blocks{};  ///< The blocks of those nodes, each once.
  TensorSpecs inputs{};
  TensorSpecs outputs{};
  std::string backend = "cpu";
  std::string algorithm = "default kernel";
  double flops = 0;
  double bytes = 0;
  /// For work on a device: the device's name, and where each run of the work stores its timestamps.
  std::string device{};
  const DeviceTime* device_time = nullptr;
};

enum class Preparation { tracing, partitioning, compiling, planning, packing };

/// Wraps the kernels that a thread runs. There is no current observer while `work` runs.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Must call `work`, and may do so repeatedly.
  virtual void kernel(const KernelCall& call, FunctionRef<void()> work) = 0;
  /// Must call `work` once.
  virtual void preparation(Preparation kind, FunctionRef<void()> work) = 0;
  /// Called after each operator or subgraph of a graph, and after each eager operator.
  virtual void computed(const Node& node, std::span<const TensorView> inputs,
                        std::span<const TensorView> outputs) = 0;
  /// If false, a device's values are not downloaded for computed().
  virtual bool watches_values() const { return true; }
};

/// While it is set, this thread runs a graph's segments one after the other.
inline thread_local Observer* current_observer = nullptr;

/// While it lives, this thread has no observer.
struct ObserverPause : ScopedValue<Observer*> {
  ObserverPause() : ScopedValue(current_observer, nullptr) {}
};

/// Runs work that a steady loop does not repeat, and counts its time as compile time unless it is
/// the packing of weights.
void timed_as(Preparation kind, FunctionRef<void()> work);

/// Describes a node that has_specs(), as if it ran on its default kernel.
KernelCall describe_kernel(const Node& node);

/// Reports a default kernel's run, and then its results, to the current observer, which must exist.
void observe_kernel(const Node& node, const KernelArgs& args, FunctionRef<void()> work);

}  // namespace parton
