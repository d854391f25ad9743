// HybridBlock's calls.
#include "base/error.h"
#include "gluon/hybrid.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

HybridBlock::HybridBlock() { impl().hybrid = std::make_unique<Hybrid>(impl()); }

PartitionReport HybridBlock::optimize_for(const Tensor& x, const OptimizeFlags& flags,
                                          const Options& kwargs) {
  return optimize_for(Tensors{x}, flags, kwargs);
}

PartitionReport HybridBlock::optimize_for(const Tensors& inputs, const OptimizeFlags& flags,
                                          const Options& kwargs) {
  if (flags.backend.empty()) {
    fail("optimize_for: name a backend; the backends are: {}", join(backend_names()));
  }
  const HybridizeRequest request(flags, kwargs);
  PartitionReport report;
  within_block(impl(), [&] { report = impl().hybrid->optimize_for(inputs, request); });
  return report;
}

Symbol HybridBlock::symbol() const {
  Symbol graph;
  within_block(impl(), [&] { graph = impl().hybrid->inference_graph().bound.graph; });
  return graph;
}

Symbol HybridBlock::symbol(const Tensors& samples) const {
  Symbol graph;
  within_block(impl(),
               [&] { graph = impl().hybrid->inference_graph(specs_of(samples), {}).bound.graph; });
  return graph;
}

PlanReport HybridBlock::plan() const { return impl().hybrid->latest_plan(); }

}  // namespace parton
