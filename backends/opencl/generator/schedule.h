// Collects the steps of a subgraph in order, and fuses elementwise work into them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "generator/step.h"

namespace parton::opencl {

class Schedule {
 public:
  explicit Schedule(const Target& target) : target_(target) {}

  const Target& target() const { return target_; }
  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<Buffer>& buffers() const { return buffers_; }

  /// The steps that add() gets from now on compute this node of the subgraph.
  void begin_node(int node) { node_ = node; }

  /// All the elements of a launch's input.
  Expr input(int slot, DType dtype, Index count);
  /// Makes `x` an output of the launch, and returns it as it is stored there.
  Expr output(int slot, const Expr& x, Index count);

  /// Appends a step, and returns its results, which have these types.
  std::vector<Expr> add(Step step, const std::vector<DType>& dtypes);

  /// `x` as a dense load.
  Expr stored(const Expr& x, Index count);
  /// `x`, stored only if the step that computes its operand can do that in its epilogue.
  Expr stored_by_producer(const Expr& x, Index count);
  /// `x` in a form that may be evaluated many times.
  Expr reusable(const Expr& x, Index count) { return is_cheap(x) ? x : stored(x, count); }
  /// A view of `x`, which is stored first if strides cannot express that view.
  Expr view(const Expr& x, const View& view);

  /// A value, and where its elements go.
  struct Piece {
    Expr value;
    Layout place;
  };
  /// The tensor that the pieces fill.
  Expr assembled(const std::vector<Piece>& pieces, Index count);

 private:
  static constexpr int no_step = -1;
  struct History {
    int last_writer = no_step;
    int last_reader = no_step;
  };
  struct Host {
    int step;
    bool is_too_early;  // The step must move behind those that make the other operands.
  };

  int add_buffer(const Buffer& buffer);
  Expr whole(int buffer) const;
  Expr copied(const Expr& x, Index count);
  Expr with_tiled_transposition(const Expr& x, Index count);
  void place(Store store, Index count);
  std::optional<Host> host_for(const Expr& x, Index count) const;
  bool can_join(int step, const Expr& x, Index count) const;
  bool is_read_later(int step) const;
  int postpone(int step);
  int append(Step step);
  void note_accesses(int step);

  Target target_;
  std::vector<Step> steps_;
  std::vector<Buffer> buffers_;
  std::vector<History> histories_;  // By buffer.
  std::map<std::pair<Expr, Index>, Expr> stored_;
  int node_ = 0;
  std::set<int> attributed_nodes_;
};

}  // namespace parton::opencl
