// Running a graph that holds dynamic operators.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cached_op.h"

namespace parton {

/// Cuts the graph at those operators. What lies between them is planned for the shapes that arrive:
/// as one graph under partition_if_dynamic, and otherwise node by node.
class Stages {
 public:
  Stages(const BoundGraph& bound, const ExecutorFlags& flags);

  Tensors run(const Tensors& arguments, bool training, PlanReport& report) const;

 private:
  /// A dynamic node, or an executor for a static region.
  struct Stage {
    std::vector<int> nodes;
    std::unique_ptr<CachedOp> executor{};
    std::vector<Value> arguments{};
    std::vector<Value> results{};
    std::vector<Value> last_reads{};
  };

  void compile(Stage& stage, const std::vector<bool>& read_elsewhere) const;

  BoundGraph bound_;
  ExecutorFlags flags_;
  Symbol program_;               // Without subgraphs, in the order of its effects.
  std::vector<int> binding_of_;  // By node.
  std::vector<Stage> stages_;
};

}  // namespace parton
