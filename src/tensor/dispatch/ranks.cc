#include "tensor/dispatch/ranks.h"

#include <atomic>

#include "base/error.h"
#include "graph/analysis.h"
#include "tensor/autograd/tape.h"
#include "tensor/dispatch/mode.h"

namespace parton {
namespace {

std::atomic<RankSum> rank_sum;

}  // namespace

void set_rank_sum(RankSum sum) { rank_sum = sum; }

bool has_other_ranks() { return rank_sum != nullptr; }

const Collective* as_collective(const Operator* op, bool training) {
  const auto* const collective = dynamic_cast<const Collective*>(op);
  return collective != nullptr && collective->is_collective_in(training) ? collective : nullptr;
}

bool has_collective_nodes(const Symbol& graph, bool training) {
  return any_nested(graph, [&](const Node& node) {
    return as_collective(node.kernel().get(), training) != nullptr;
  });
}

Tensor sum_over_ranks(const Tensor& own) {
  const RankSum sum = rank_sum;
  require(sum != nullptr, "the job that this was computed in has ended");
  Tensor total = sum(with_origin(own, {}));
  if (!recording_mode()) return total;
  return record("a sum over the ranks", {own}, {total}, [](const TapeNode::Call& call) {
    return Tensors{sum_over_ranks(call.output_grads[0])};
  })[0];
}

}  // namespace parton
