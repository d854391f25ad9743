// The state of one compilation: what each value of the subgraph has become so far.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include <parton/rewrite.h>

#include "kernels/elementwise.h"
#include "program.h"
#include "settings.h"

namespace parton::hpu {

class Lowering {
 public:
  Lowering(const Symbol& graph, Program& program, const Settings& settings);

  const Symbol& graph() const { return graph_; }
  const Uses& uses() const { return uses_; }
  Program& program() const { return program_; }
  const Settings& settings() const { return settings_; }
  const Shape& shape_of(Value value) const {
    return graph_.spec_of(value.output < 0 ? rounded_twin(value) : value).shape;
  }

  /// Whether a value is defined yet.
  bool has(Value value) const { return values_.contains(value); }
  /// Whether the node is computed already, as part of another's kernel.
  bool is_fused(const Node& node) const { return fused_[node.index()]; }
  /// Makes it part of the kernel that is added next.
  void mark_fused(const Node& node);

  /// Has `lower` compute several nodes at once, in the turn of the last. They are in rising order.
  void replace(std::vector<int> nodes, std::function<void()> lower);
  /// Lowers every node in its turn, by `rule` unless it is fused or replaced.
  void lower_all(FunctionRef<void(const Node&)> rule);

  /// An expression is stored only once something needs it in memory, or reads it a second time.
  void define(Value value, Expression expression);
  Expression expression(Value value) const { return values_.at(value); }
  /// The value in memory, in whichever layout comes naturally.
  View view(Value value);
  /// The value in memory with `layout`, unless it is there already in a way that `suits`.
  View view(Value value, const Layout& layout, FunctionRef<bool(const View&)> suits);
  /// The value as a matrix with dense rows along `axis`.
  View rows(Value value, int axis);
  /// The value in row-major order, without gaps.
  View dense(Value value);
  /// A stand-in for the value, rounded to bfloat16 if the policy lists the node that reads it.
  Value operand(const Node& node, int input);

  /// Memory for a value, which it also defines. Channels-last values that will be concatenated get
  /// their part of the concatenation, so that it has nothing to copy.
  View allocate(Value value, const Layout& layout);
  View allocate_rows(Value value, int axis);

  /// Gets the graph's outputs into the caller's memory.
  void bind_outputs();

 private:
  struct Placement {
    int concat;
    Index channel;
  };

  struct Replacement {
    std::vector<int> nodes;
    std::function<void()> lower;
  };

  void plan_concatenations();
  /// Negative outputs stand for the rounded forms of the real ones. It maps both ways.
  static Value rounded_twin(Value value) { return {value.node, ~value.output}; }
  View store(Value value, const Layout& layout);

  const Symbol& graph_;
  Program& program_;
  const Settings& settings_;
  Uses uses_;
  std::map<int, Replacement> replacements_;  // By their last node.
  std::vector<bool> fused_;
  std::map<Value, Expression> values_;
  std::map<Value, std::vector<View>> copies_;  // In other layouts.
  std::map<Value, Placement> placements_;
  std::map<int, View> concat_buffers_;
};

}  // namespace parton::hpu
