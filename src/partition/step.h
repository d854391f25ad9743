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

/// The state that the copies of a step share. `of_stage` holds each pass's PassContext::memory().
struct StepMemory {
  std::recursive_mutex mutex;
  std::map<int, std::any> of_stage;
  /// The objects that the step's options name. They are released after its first use.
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
  /// The graph is a lazy device's. Stages then see no values, since nothing would notice a change
  /// of a value that a pass had folded into the graph.
  bool on_device = false;
};

/// The result of a partitioner that read shapes, kept to decide whether it also serves other
/// shapes.
struct ShapeVerdicts {
  /// Whether the partitioner carves the same subgraphs for these samples. It is asked again, but
  /// nothing is compiled.
  bool hold_for(const Samples& samples) const;

  TensorSpecs specs;  ///< The samples' specs when the graph was carved.
  Step step;
  int stage = 0;
  CarveMode mode{};
  BoundGraph given{};
  std::string outcome{};  ///< The GraphKey of the carved graph. Empty if it serves no other shapes.
  Carving carving{};
};

struct StepResult {
  BoundGraph bound;
  PartitionReport report;
  std::vector<MadeParameter> made;  ///< The parameters that passes added for the first time.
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

/// Runs only the step's partitioners, on a graph that was derived for a recorded call. The passes
/// have already run on the graph that it was derived from.
BoundGraph carve_derived(const Step& step, const BoundGraph& derived, const TensorSpecs& arguments);
/// Partitioner::saved_layouts() of the step's partitioners, checked, with an entry for each value.
/// The first that wants a layout for a value decides.
std::vector<Shape> saved_layouts(const Step& step, const Symbol& forward,
                                 const std::vector<Value>& saved);
/// If the step has `verify`, compares its subgraphs in a derived graph with the default kernels.
void verify_derived(const Step& step, const BoundGraph& carved, const Tensors& arguments);

}  // namespace parton
