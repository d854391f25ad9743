// The backend of the mock device, whose one kernel runs a whole subgraph on the default kernels.
#pragma once

#include <parton/backend.h>
#include <parton/lowering.h>

#include "mock_device.h"

namespace mock {

using namespace parton;

// It packs no weights, so it is its own executable.
struct GraphRecipe : Recipe, Executable {
  explicit GraphRecipe(const CompileRequest& request)
      : driver(static_cast<Driver&>(*request.device)),
        graph(request.subgraph),
        written(request.written) {}

  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<GraphRecipe>(*this);
  }

  void launch(const Bindings& bindings) const override {
    std::vector<Memory> inputs;
    std::vector<Memory> outputs;
    for (const TensorView& view : bindings.inputs) inputs.push_back(driver.memory_of(view.data));
    for (const TensorView& view : bindings.outputs) outputs.push_back(driver.memory_of(view.data));
    driver.enqueue([graph = graph, inputs, outputs] { compute(graph, inputs, outputs); });
  }

  // A launch reads all inputs before it writes, so it can work in place wherever an operator can,
  // as an optimizer's does.
  std::vector<Reuse> reusable_inputs() const override {
    std::vector<Reuse> reuses;
    for (int output = 0; output < std::ssize(written.outputs()); ++output) {
      const Value value = written.outputs()[output];
      const Node& node = written.producer(value);
      if (!node.kernel()) continue;
      for (const Reuse offer : node.kernel()->reusable_inputs()) {
        const auto input = std::ranges::find(written.inputs(), node.inputs()[offer.input].node);
        if (offer.output != value.output || input == written.inputs().end()) continue;
        reuses.push_back({output, static_cast<int>(input - written.inputs().begin())});
      }
    }
    return reuses;
  }

  static void compute(const Symbol& graph, const std::vector<Memory>& inputs,
                      const std::vector<Memory>& outputs) {
    Tensors values;
    for (const int input : graph.inputs()) {
      const TensorSpec& spec = graph.spec_of({input});
      values.push_back(Tensor::create(spec, [&](void* to) {
        std::copy_n(inputs[values.size()]->data(), spec.num_bytes(), static_cast<std::byte*>(to));
      }));
    }
    auto output = outputs.begin();
    for (const Tensor& result : invoke(graph, values)) {
      std::copy_n(static_cast<const std::byte*>(result.data()), result.spec().num_bytes(),
                  (*output++)->data());
    }
  }

  Driver& driver;
  Symbol graph;
  Symbol written;
};

struct GraphPartitioner : CorePartitioner {
  Verdict takes(const Node& node, const Options& /*options*/) const override {
    return is_core_operator(node.op());
  }
  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    return std::make_unique<GraphRecipe>(request);
  }
};

inline std::vector<std::unique_ptr<DeviceDriver>> find_devices() {
  std::vector<std::unique_ptr<DeviceDriver>> drivers;
  drivers.push_back(std::make_unique<Driver>());
  drivers.push_back(std::make_unique<Driver>());
  return drivers;
}

}  // namespace mock
