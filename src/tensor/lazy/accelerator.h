// What a lazy device is given, and what it must do.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <parton/symbol.h>

#include "tensor/dispatch/site.h"

namespace parton {

/// A pure function: random keys and scalars are among its inputs, and new states among its outputs.
struct LazyGraph {
  /// The `node` of a Value whose `output` is a position among the inputs.
  static constexpr int input_node = -1;

  struct Operation {
    std::shared_ptr<const Operator> op;
    Options attrs;
    const OpSchema* as_written;  ///< The operator that the program invoked.
    Site site;
    bool training;
    std::vector<Value> inputs{};
    TensorSpecs outputs{};
  };

  std::vector<GraphInput> inputs;
  std::vector<Operation> operations;
  std::vector<Value> outputs;
};

/// A backend with the options that load_module() gave it. It lives as long as the process.
class Accelerator {
 public:
  struct Limits {
    bool lazy;
    std::size_t pending_operators;
    std::size_t pending_bytes;
  };

  explicit Accelerator(const Limits& limits) : limits(limits) {}
  virtual ~Accelerator() = default;

  /// Computes the graph's outputs. Threads may call it at once.
  virtual Tensors launch(const LazyGraph& graph, const Tensors& inputs) = 0;

  const Limits limits;
};

}  // namespace parton
