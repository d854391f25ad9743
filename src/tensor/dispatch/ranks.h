// Operators that compute with the other processes of a job.
#pragma once

#include <parton/ranks.h>
#include <parton/symbol.h>

namespace parton {

/// A second base of such an operator. Ranks must meet in one order, which their plans for different
/// shapes would not have, so a graph that holds one runs operator by operator while it is active.
class Collective {
 public:
  virtual bool is_collective_in(bool training) const = 0;
  /// Computes the outputs with invoke() and sum_over_ranks(), and updates the states.
  virtual Tensors evaluate_across_ranks(const Tensors& inputs) const = 0;

 protected:
  ~Collective() = default;
};

bool has_other_ranks();
/// The operator, if it needs the other ranks in this mode where there are any.
const Collective* as_collective(const Operator* op, bool training);
bool has_collective_nodes(const Symbol& graph, bool training);

/// Its gradient is the sum of the ranks' gradients, as the job's loss is the sum of theirs.
Tensor sum_over_ranks(const Tensor& own);

}  // namespace parton
