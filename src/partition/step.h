// A step is one backend with one call's kwargs. It applies whole or not at all.
#pragma once

#include <any>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <parton/backend.h>

#include "partition/carve.h"
#include "tensor/tracing/bound_graph.h"

namespace parton {

class DeviceMemory;

/// What the copies of a step share.
struct StepMemory {
  std::recursive_mutex mutex;
  std::map<int, std::any> of_stage;
  /// What its options name. Only the first application needs that.
  std::vector<std::shared_ptr<const void>> lent;
};

struct Step {
  /// Finds the backend and its device, and checks the kwargs, or throws. A name such as "opencl:1"
  /// sets the option `device`.
  Step(std::string_view backend_name, const Options& kwargs);

  const Backend* backend = nullptr;
  Options options;
  DeviceMemory* device = nullptr;  ///< Null for a backend in the host's memory.
  std::shared_ptr<StepMemory> memory = std::make_shared<StepMemory>();
};

/// The names of the backends that these steps gave `strict`.
std::vector<std::string> strict_backends(const std::vector<Step>& steps);

/// A parameter that a pass added.
struct MadeParameter {
  std::string name;
  std::shared_ptr<Cell> cell;
  bool is_state;
};

/// The arguments of the call for which a graph is partitioned.
struct Samples {
  TensorSpecs specs;
  Tensors values;  ///< Undefined where only the spec is known.
  /// On a device, nothing would notice that a value which a pass has worked into the graph has
  /// changed. So stages see no values there.
  bool on_device = false;
};

/// What a partitioner that looked at shapes made of its graph.
struct ShapeVerdicts {
  /// Whether it makes the same for these samples. It is asked again, but nothing is compiled.
  bool hold_for(const Samples& samples) const;

  TensorSpecs specs;  ///< Those that it saw.
  Step step;
  int stage = 0;
  CarveMode mode{};
  BoundGraph given{};
  std::string outcome{};  ///< The key of its result. Empty if that serves no other shapes.
  Carving carving{};
};

struct StepResult {
  BoundGraph bound;
  PartitionReport report;
  std::vector<MadeParameter> made;  ///< Those that were not known before.
  /// Parameters whose values a pass read and then took out of the graph.
  std::vector<MadeParameter> baked{};
  /// The result serves other shapes while these hold.
  std::vector<ShapeVerdicts> verdicts{};
  std::string training_refusal{};  ///< Why the result is for prediction alone, if it is.
};

/// Runs the step's stages in order, and compiles the subgraphs whose shapes are known. `known` are
/// the parameters that passes made earlier, which a replay finds again by name.
StepResult apply_step(const Step& step, const BoundGraph& source, const Samples& samples,
                      const std::vector<MadeParameter>& known);

/// Runs only the step's partitioners, on a graph that was derived for a recorded call. Passes
/// have had their say on the graph that it was derived from.
BoundGraph carve_derived(const Step& step, const BoundGraph& derived, const TensorSpecs& arguments);
/// Partitioner::saved_layouts() of the step's partitioners, checked, with an entry for each value.
/// The first that wants a layout for a value decides.
std::vector<Shape> saved_layouts(const Step& step, const Symbol& forward,
                                 const std::vector<Value>& saved);
/// Under the step's `verify`, holds its subgraphs in such a graph to the default kernels.
void verify_derived(const Step& step, const BoundGraph& carved, const Tensors& arguments);

}  // namespace parton
