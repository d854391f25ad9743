// Operators that compute with the other processes of a job.
#pragma once

#include <parton/ranks.h>
#include <parton/symbol.h>

namespace parton {

/// A second base class for an operator that communicates between ranks. All ranks must run such
/// operators in one order, and plans for different shapes would not ensure that. So a graph with an
/// active one runs operator by operator.
class Collective {
 public:
  virtual bool is_collective_in(bool training) const = 0;
  /// Computes the outputs with invoke() and sum_over_ranks(), and updates the states.
  virtual Tensors evaluate_across_ranks(const Tensors& inputs) const = 0;

 protected:
  ~Collective() = default;
};

bool has_other_ranks();
/// The operator as a Collective, if it communicates in this mode. Otherwise null.
const Collective* as_collective(const Operator* op, bool training);
bool has_collective_nodes(const Symbol& graph, bool training);

/// The sum of `own` over all ranks. Its gradient is the sum of the ranks' gradients, as the job's
/// loss is the sum of their losses.
Tensor sum_over_ranks(const Tensor& own);

}  // namespace parton
