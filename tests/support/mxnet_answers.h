// Operator calls with the results that MXNet gave, from fixtures/mxnet/operators.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <parton/block.h>

namespace parton::test {

struct MxnetAnswer {
  std::string op;
  Options attrs;
  Tensors inputs;
  Tensors outputs;                          ///< Later ones may be left out.
  int gradient_order;                       ///< To which finite differences check it.
  std::vector<std::size_t> fixed;           ///< The inputs that they leave as they are.
  std::pair<double, double> domain;         ///< Where they draw the others from.
  std::map<std::size_t, Tensor> gradients;  ///< MXNet's, by input, for head_gradients().

  Tensors head_gradients() const;
  /// Applies the operator, and keeps as many outputs as MXNet's answer has.
  Tensors apply(const Tensors& values) const;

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
