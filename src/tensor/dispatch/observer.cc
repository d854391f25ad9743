#include "tensor/dispatch/observer.h"

#include <chrono>

#include <parton/rewrite.h>

#include "base/counters.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

thread_local bool is_timing = false;

}  // namespace

void timed_as(Preparation kind, FunctionRef<void()> work) {
  if (is_timing) return work();
  const ScopedValue outermost(is_timing, true);
  const auto start = std::chrono::steady_clock::now();
  Observer* const observer = current_observer;
  const ObserverPause unobserved;
  observer != nullptr ? observer->preparation(kind, work) : work();
  if (kind == Preparation::packing) return;
  counters.compile_nanoseconds +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

KernelCall describe_kernel(const Node& node) {
  KernelCall call{
      .site = {join_path(current_site.block, location_of(node)),
               node.invocation().training ? node.invocation().backward : current_site.backward},
      .name = join_path(current_site.block, node.name()),
      .op = node.written_op(),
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
  const ObserverPause unobserved;
  observer.kernel(describe_kernel(node), work);
  observer.computed(node, args.inputs, args.outputs);
}

}  // namespace parton
