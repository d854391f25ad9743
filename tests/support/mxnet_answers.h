// Operator calls with the results that MXNet gave, from fixtures/mxnet/operators.
#pragma once

#include <string>
#include <vector>

#include <parton/block.h>

namespace parton::test {

struct MxnetAnswer {
  std::string op;
  Options attrs;
  Tensors inputs;
  Tensors outputs;
  int gradient_order;                ///< To which finite differences check it.
  std::vector<std::size_t> fixed;    ///< The inputs that they leave as they are.
  std::pair<double, double> domain;  ///< Where they draw the others from.

  /// The call as a model. Its first input is "data", and the others are parameters.
  SymbolBlock as_block() const;
  Tensors block_inputs() const { return inputs.empty() ? Tensors() : Tensors{inputs[0]}; }
};

std::vector<MxnetAnswer> mxnet_answers();

/// The mean loss at each step of training fixtures/mxnet/net.params.
struct MxnetRun {
  std::string optimizer;
  Options settings;
  std::vector<double> losses;
};
std::vector<MxnetRun> mxnet_runs();

}  // namespace parton::test
