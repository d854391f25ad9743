// Looking at the values that arise in a run.
#include <algorithm>
#include <cmath>
#include <cstring>

#include <parton/autograd.h>
#include <parton/profiler.h>
#include <parton/rewrite.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/observer.h"
#include "tensor/tracing/trace.h"

namespace parton::profiler {
namespace {

Tensors copies_of(std::span<const TensorView> views) {
  Tensors copies;
  for (const TensorView& view : views) {
    copies.push_back(Tensor::create(view.spec, [&](void* elements) {
      std::copy_n(view.as<std::byte>(), view.spec.num_bytes(), static_cast<std::byte*>(elements));
    }));
  }
  return copies;
}

class Watcher final : public Observer {
 public:
  explicit Watcher(FunctionRef<void(const WatchedValue&)> see) : see_(see) {}

  void kernel(const KernelCall& /*call*/, FunctionRef<void()> work) override { work(); }
  void preparation(Preparation /*kind*/, FunctionRef<void()> work) override { work(); }

  void computed(const Node& node, std::span<const TensorView> inputs,
                std::span<const TensorView> outputs) override {
    const TracePause eager;
    const Tensors given = copies_of(inputs);
    if (node.subgraph() != nullptr) {  // Its recipe may never store what is inside.
      const autograd::PredictMode without_effects;
      const Symbol body = flatten_subgraphs(node.subgraph()->body);
      evaluate(body, {given.begin(), given.begin() + std::ssize(body.inputs())},
               [&](const Node& inner, const Tensors& read, const Tensors& results) {
                 show(inner, read, results);
               });
    }
    show(node, given, copies_of(outputs));
  }

 private:
  void show(const Node& node, const Tensors& inputs, const Tensors& outputs) const {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      see_({fmt::format("{}_output{}", join_path(current_site.block, node.name()),
                        outputs.size() == 1 ? "" : std::to_string(i)),
            node.written_op(), join_path(current_site.block, location_of(node)), outputs[i],
            inputs});
    }
  }

  FunctionRef<void(const WatchedValue&)> see_;
};

}  // namespace

void watch(FunctionRef<void()> work, FunctionRef<void(const WatchedValue&)> see) {
  mark_step();
  Watcher watcher(see);
  const ScopedValue<Observer*> observed(current_observer, &watcher);
  work();
  mark_step();
}

NamedTensors dump_values(FunctionRef<void()> work) {
  NamedTensors values;
  std::map<std::string, int> uses;
  watch(work, [&](const WatchedValue& seen) {
    const int use = ++uses[seen.name];
    values.push_back({use == 1 ? seen.name : fmt::format("{}#{}", seen.name, use), seen.value});
  });
  return values;
}

std::optional<WatchedValue> first_non_finite(FunctionRef<void()> work) {
  std::optional<WatchedValue> first;
  watch(work, [&](const WatchedValue& seen) {
    if (!first && !std::ranges::all_of(seen.value.to_vector<double>(),
                                       [](double x) { return std::isfinite(x); })) {
      first = seen;
    }
  });
  return first;
}

}  // namespace parton::profiler
