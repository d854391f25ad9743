// Running a graph that holds dynamic operators.
#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.h"

namespace parton {

/// Cuts the graph at those operators. Each region between them, and each body of a loop or a
/// branch, gets an executor, which plans for the shapes that arrive.
class Regions {
 public:
  Regions(const BoundGraph& bound, const ExecutorFlags& flags, const std::vector<Step>& steps);

  Tensors run(const Tensors& arguments, bool training, PlanReport& report) const;

 private:
  /// A region, or a dynamic node.
  struct Part {
    std::vector<int> nodes;
    std::unique_ptr<Executor> region{};
    std::vector<std::unique_ptr<Executor>> bodies{};
    std::vector<Value> arguments{};
    std::vector<Value> results{};
    std::vector<Value> last_reads{};
  };

  void set_up_region(Part& part, const std::vector<bool>& read_later) const;
  void set_up_dynamic_node(Part& part) const;
  Tensors run_dynamic_node(const Part& part, const Tensors& inputs, bool training) const;

  const BoundGraph bound_;
  const ExecutorFlags flags_;
  const std::vector<Step> steps_;
  std::vector<int> binding_of_;    // By node.
  std::vector<bool> is_constant_;  // By node: whether it depends on weights alone.
  std::vector<Part> parts_;
};

}  // namespace parton
