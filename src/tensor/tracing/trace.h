// Recording operators into a graph.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <parton/rewrite.h>

#include "graph/splice.h"
#include "tensor/dispatch/mode.h"
#include "tensor/dispatch/site.h"
#include "tensor/lazy/placement.h"
#include "tensor/tracing/bound_graph.h"
#include "tensor/tracing/captures.h"

namespace parton {

/// What a forward looked at while it was traced, and so for which calls the trace holds.
struct Guards {
  std::vector<DType> dtypes;                 ///< One for each argument.
  std::vector<std::optional<Shape>> shapes;  ///< Set for the arguments whose shape mattered.
  std::optional<bool> training;
  std::shared_ptr<Freshness> captures;  ///< From Captures::finish().

  bool admit(const TensorSpecs& arguments, bool in_training) const;
};

struct TracedGraph {
  BoundGraph bound;
  Guards guards;
};

/// While it lives, the operators that this thread invokes are recorded, not run.
class Trace {
 public:
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// The trace that this thread is recording, or null.
  static Trace* current();
  /// The current trace. Throws unless it is the one that `traced` belongs to.
  static Trace& owner_of(const Tensor& traced);

  Tensor add_argument(const std::string& name, const TensorSpec& spec);
  /// The variable for a parameter. The first request for a cell names it.
  Tensor add_parameter(const std::shared_ptr<Cell>& cell, const std::string& name,
                       const Options& attrs);
  /// Appends `node`, rewired to read `inputs`.
  Tensors record(const Node& node, const Tensors& inputs, const TensorSpecs& outputs);
  /// Appends `node`, which reads values of this trace. Unless `is_exact`, the shapes of its outputs
  /// only stand in for the real ones.
  Tensors record(Node node, const TensorSpecs& outputs, bool is_exact);
  Value value_of(const Tensor& tensor);

  // For control flow, whose bodies are traced in place and then moved into graphs of their own.
  int size() const { return builder_.size(); }
  /// A placeholder that a body gets for `source`. Reading its shape counts as reading that of
  /// `source`.
  Tensor add_stand_in(const Tensor& source, const TensorSpec& spec);
  bool reaches(const Tensor& source, const Tensors& results);
  /// Moves the operators from node `first` on out of the trace, into a body. The excerpt's sources
  /// are in MXNet's order of that body's inputs.
  Excerpt lift(int first, const Tensors& results);

  /// A name for the next node, from the block's path and the operator.
  static std::string name_for(const std::string& op);

  void guard_shape_of(const Tensor& traced);
  void guard_mode();

  TracedGraph finish(const Tensors& outputs);

 private:
  std::vector<bool> ancestors_of(const std::vector<Value>& values, int first) const;
  Value add_variable(Node variable, Binding binding);
  Node with_mode_fixed(const Node& node);
  void check_state_read(Value value);

  std::uint64_t id_;
  Trace* outer_;
  SiteScope outermost_{{}};
  bool training_;
  int outer_mode_scopes_;
  SymbolBuilder builder_;
  std::vector<Binding> bindings_;
  TensorSpecs arguments_;
  std::map<const void*, Value> variables_;  // By cell, or by constant.
  std::set<int> updated_states_;
  std::set<int> lifted_;
  std::vector<int> shapes_read_;
  bool mode_read_ = false;
};

/// While it lives, this thread runs operators at once, on the CPU and unrecorded, even inside a
/// traced forward.
class TracePause {
 public:
  TracePause();
  TracePause(const TracePause&) = delete;
  TracePause& operator=(const TracePause&) = delete;
  ~TracePause();

 private:
  Trace* paused_;
  RecordingSwitch unrecorded_{false};
  CpuScope here_;
  Captures::Pause unwatched_;
};

}  // namespace parton
