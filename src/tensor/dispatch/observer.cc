#include "tensor/dispatch/observer.h"

#include <chrono>

#include <parton/rewrite.h>

#include "base/counters.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

thread_local bool preparing = false;

}  // namespace

void prepare(Preparation kind, FunctionRef<void()> work) {
  if (preparing) return work();
  const ScopedValue outermost(preparing, true);
  const auto start = std::chrono::steady_clock::now();
  Observer* const observer = current_observer;
  const ScopedValue<Observer*> unobserved(current_observer, nullptr);
  observer != nullptr ? observer->preparation(kind, work) : work();
  if (kind == Preparation::packing) return;
  counters.compile_nanoseconds +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

KernelCall describe_kernel(const Node& node) {
  KernelCall call{.site = {join_path(current_site.block, location_of(node)),
                           node.attrs().get(backward_key, current_site.backward)},
                  .name = join_path(current_site.block, node.name()),
                  .op = op_as_written(node),
                  .inputs = node.input_specs(),
                  .outputs = node.output_specs(),
                  .flops = flops_of(node)};
  call.nodes = {call.name};
  call.blocks = {call.site.block};
  for (const TensorSpecs* specs : {&call.inputs, &call.outputs}) {
    for (const TensorSpec& spec : *specs) call.bytes += static_cast<double>(spec.num_bytes());
  }
  return call;
}

void observe_kernel(const Node& node, const KernelArgs& args, FunctionRef<void()> work) {
  Observer& observer = *current_observer;
  const ScopedValue<Observer*> unobserved(current_observer, nullptr);
  observer.kernel(describe_kernel(node), work);
  observer.computed(node, args.inputs, args.outputs);
}

}  // namespace parton
