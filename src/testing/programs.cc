#include "testing/programs.h"

#include <algorithm>

#include <parton/autograd.h>
#include <parton/trainer.h>

#include "base/error.h"
#include "runtime/lazy_device.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/lazy/placement.h"
#include "testing/case_builder.h"
#include "testing/comparison.h"
#include "testing/launch_checks.h"

namespace parton::testing {
namespace {

void add_outputs(NamedTensors& results, const Case& test, const Tensors& outputs,
                 const std::string& when = "") {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& op = test.graph.producer(test.graph.outputs()[i]).op();
    results.push_back({fmt::format("output {}, of {}{}", i, op, when), outputs[i]});
  }
}

// A fixed seed gives dropout the same numbers, and the outputs the same gradients, in every run.
Tensors forward_and_backward(Block& model, const Tensors& inputs, std::uint64_t seed) {
  const PrivateRandomStream own_numbers(seed);
  Tensors outputs;
  {
    const autograd::Record training;
    outputs = model(inputs);
  }
  CaseBuilder numbers(seed);
  autograd::BackwardOptions pass;
  for (const Tensor& output : outputs) {
    pass.head_grads.push_back(numbers.draw(output.shape(), -1, 1, output.dtype()));
  }
  autograd::backward(outputs, pass);
  return outputs;
}

NamedTensors train(Block& model, const Case& test) {
  Tensors inputs;
  for (const Tensor& input : test.inputs) inputs.emplace_back(input.detach()).attach_grad();
  NamedTensors results;
  add_outputs(results, test, forward_and_backward(model, inputs, 0));
  {
    const PrivateRandomStream own_numbers(1);
    const autograd::TrainMode unrecorded;
    add_outputs(results, test, model(test.inputs), ", in training mode without recording");
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    results.push_back({"the gradient of " + test.input_names[i], inputs[i].grad()});
  }
  const ParameterDict parameters = model.collect_params();
  for (const auto& [name, weight] : test.weights) {
    const Parameter& parameter = parameters.at(name);
    results.push_back(parameter.grad_req() == GradReq::null
                          ? NamedTensor{"the state " + name, parameter.data()}
                          : NamedTensor{"the gradient of " + name, parameter.grad()});
  }
  return results;
}

// The device is a private one, so that the process's own keeps its options and its graphs.
NamedTensors on_private_device(const Step* step, FunctionRef<NamedTensors()> work) {
  std::optional<LazyDevice> accelerator;
  Device::Impl device;
  if (step != nullptr) {
    device.name = step->backend->name();
    device.accelerator = &accelerator.emplace(device.name, step->options);
    device.memory = step->device;
  }
  const DefaultDeviceScope scope(step != nullptr ? device : cpu_device());
  NamedTensors results = work();
  for (NamedTensor& result : results) result.value = copy_of(result.value);
  return results;
}

NamedTensors run_eager_model(const Case& test, const Step* step,
                             FunctionRef<NamedTensors(Block&)> work) {
  return on_private_device(step, [&] {
    SymbolBlock model = model_of(test, nullptr);
    model.hybridize({.active = false});
    return work(model);
  });
}

// Inputs that have the first one's shape, or its extent along the axis, change with it.
Case with_extent(Case test, int axis, std::int64_t extent) {
  const Shape first = test.inputs[0].shape();
  for (Tensor& input : test.inputs) {
    Shape shape = input.shape();
    if (shape.rank() != first.rank() || shape[axis] != first[axis]) continue;
    shape[axis] = extent;
    input = resized(input, shape);
  }
  return test;
}

Tensors call_as_exported(const Case& carved_for, const Tensors& inputs, const Step* step) {
  SymbolBlock model = model_of(carved_for, step);
  if (step == nullptr) return model(inputs);
  const Symbol graph = model.symbol();
  TensorMap arrays;
  for (const auto& [name, parameter] : model.collect_params()) arrays[name] = parameter->data();
  return SymbolBlock(graph, carved_for.input_names, arrays)(inputs);
}

}  // namespace

DefaultDeviceScope::DefaultDeviceScope(const Device::Impl& device) : previous_(default_device()) {
  mark_step();
  set_default_device(device);
}

DefaultDeviceScope::~DefaultDeviceScope() {
  try {
    mark_step();  // No pending graph may outlive its device.
  } catch (const Error&) {
    // Only after an error is anything left to run, and that error is the one to report.
  }
  set_default_device(previous_);
}

SymbolBlock model_of(const Case& test, const Step* step, PartitionReport* report) {
  SymbolBlock model(test.graph, test.input_names, test.weights);
  if (step == nullptr) return model;
  PartitionReport made = model.optimize_for(
      test.inputs, {.backend = step->backend->name(), .static_alloc = true}, step->options);
  if (report != nullptr) *report = std::move(made);
  return model;
}

NamedTensors predict(const Case& test, const Step* step) {
  SymbolBlock model = model_of(test, step);
  if (step != nullptr) {
    Tensors others = test.inputs;
    std::ranges::transform(others, others.begin(), varied);
    model(others);
  }
  NamedTensors results;
  add_outputs(results, test, model(test.inputs));
  return results;
}

NamedTensors predict_with_new_weights(const Case& test, const Step* step) {
  SymbolBlock model = model_of(test, step);
  model(test.inputs);
  const ParameterDict parameters = model.collect_params();
  for (const auto& [name, weight] : test.weights) parameters.at(name).set_data(varied(weight));
  NamedTensors results;
  add_outputs(results, test, model(test.inputs), ", with new weights");
  return results;
}

NamedTensors train_hybridized(const Case& test, const Step* step) {
  if (step == nullptr) return train_lazily(test, nullptr);
  // Operators follow a block's results to a device with memory of its own.
  return on_private_device(step->device != nullptr ? step : nullptr, [&] {
    SymbolBlock model = model_of(test, step);
    return train(model, test);
  });
}

NamedTensors train_lazily(const Case& test, const Step* step) {
  return run_eager_model(test, step, [&](Block& model) { return train(model, test); });
}

NamedTensors violate_checks(const Case& test, const Step* step) {
  SymbolBlock model = model_of(test, step);
  try {
    model(failing_checks(test.inputs));
  } catch (const InvalidValue&) {
    return {};
  } catch (const Error& error) {
    fail("a check that fails must throw InvalidValue, but this is another error: {}", error.what());
  }
  fail("a check that fails throws nothing");
}

std::optional<Program> predicting_with_extent(const Case& test, int axis, std::int64_t extent) {
  try {
    model_of(test, nullptr)(with_extent(test, axis, extent).inputs);
  } catch (const Error&) {
    if (is_out_of_memory()) throw;
    return std::nullopt;
  }
  return [=](const Case& first, const Step* step) {
    const Case second = with_extent(first, axis, extent);
    NamedTensors results;
    for (const auto& [carved, called] : {std::pair(&first, &second), std::pair(&second, &first)}) {
      add_outputs(results, first, call_as_exported(*carved, called->inputs, step),
                  fmt::format(", carved for {} and called with {}", carved->inputs[0].shape(),
                              called->inputs[0].shape()));
    }
    return results;
  };
}

Program optimizing(const std::string& optimizer, const Options& settings) {
  return [=](const Case& test, const Step* step) {
    return run_eager_model(test, step, [&](Block& model) {
      Trainer trainer(model.collect_params(), optimizer, settings);
      for (std::uint64_t update = 0; update < 3; ++update) {
        forward_and_backward(model, test.inputs, update);
        trainer.step(2);
        mark_step();
      }
      NamedTensors results;
      for (const auto& [name, parameter] : model.collect_params()) {
        results.push_back({fmt::format("{} after 3 steps", name), parameter->data()});
      }
      return results;
    });
  };
}

}  // namespace parton::testing
