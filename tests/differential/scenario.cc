#include "scenario.h"

#include <array>
#include <cmath>
#include <random>

namespace parton::differential {
namespace {

// The standard fixes this engine's numbers, but not those of its distributions.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t count) { return engine_() % count; }
  bool chance(std::size_t percent) { return below(100) < percent; }
  float pick(std::initializer_list<float> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

// The last output is for logging only: with a zero gradient, its own would be NaN.
Symbol with_detours(const Symbol& graph, Dice& dice) {
  SymbolBuilder builder;
  std::vector<int> moved;
  const auto apply = [&](const char* op, Value x, const Options& attrs = {}) {
    return builder.add(Node::apply(op, op, {x}, attrs));
  };
  const auto find = [&](Value value) { return Value{moved[value.node], value.output}; };
  for (const Node& node : graph.nodes()) {
    std::vector<Value> inputs;
    for (const Value input : node.inputs()) {
      const bool may_detach = inputs.empty() || !graph.producer(input).is_variable();
      inputs.push_back(may_detach && dice.chance(6) ? apply("BlockGrad", find(input))
                                                    : find(input));
    }
    moved.push_back(builder.add(node.with_inputs(inputs)).node);
  }
  const auto any_result = [&] {
    std::size_t node = dice.below(moved.size());
    while (graph.nodes()[node].is_variable()) node = (node + 1) % moved.size();
    return Value{moved[node]};
  };
  std::vector<Value> outputs;
  for (const Value output : graph.outputs()) outputs.push_back(find(output));
  outputs.push_back(any_result());
  outputs.push_back(apply("sqrt", apply("relu", any_result())));
  return builder.build(outputs);
}

// Returns what it did.
std::string make_awkward(std::vector<float>& values, Dice& dice) {
  const auto plant = [&](const std::string& name, float value) {
    for (std::size_t more = dice.below(3) + 1; more > 0; --more) {
      values[dice.below(values.size())] = value;
    }
    return name;
  };
  const auto map = [&](const std::string& name, const auto& function) {
    for (float& value : values) value = function(value);
    return name;
  };
  switch (dice.below(12)) {
    case 0: return plant("outliers", dice.pick({1e4F, -1e6F, 1e9F}));
    case 1: return plant("fill values", dice.pick({9.96921e36F, -1e30F}));
    case 2: return plant("NaN", NAN);
    case 3: return plant("infinities", dice.pick({INFINITY, -INFINITY}));
    case 4: return map("an offset", [by = dice.pick({2024, -1e6F})](float x) { return x + by; });
    case 5: return map("large", [by = dice.pick({1e4F, 1e12F, 1e22F})](float x) { return x * by; });
    case 6: return map("small", [by = dice.pick({1e-6F, 1e-25F})](float x) { return x * by; });
    case 7: return map("constant", [to = dice.pick({0, 0.1F, 1.7e9F})](float) { return to; });
    case 8: return map("mostly zero", [&](float x) { return dice.chance(2) ? x : 0; });
    case 9: return map("ties", [](float x) { return std::round(x * 2); });
    default: return "mild";
  }
}

Tensor head_gradient(const Tensor& output) {
  std::vector<float> values(output.shape().num_elements());
  Dice dice(values.size());
  for (float& value : values) value = static_cast<float>(dice.below(2001)) / 1000 - 1;
  return cast(Tensor::from(values, output.shape()), output.dtype());
}

void make_call(SymbolBlock& net, const Call& call, const Mode& mode, Run& result) {
  const auto observe = [&](const std::string& name, const Tensor& tensor) {
    result.observations.push_back({call.description + ": " + name, tensor.to_vector<double>()});
  };
  const auto observe_all = [&](const std::string& name, const Tensors& tensors) {
    for (std::size_t i = 0; i < tensors.size(); ++i) observe(name + std::to_string(i), tensors[i]);
  };
  Tensors inputs;
  for (const Tensor& input : call.inputs) inputs.push_back(cast(input, mode.dtype));
  observe_all("unrecorded output ", net(inputs));

  // A gradient that the pass does not reach keeps this value.
  Tensors variables = inputs;
  for (Tensor& input : variables) input.attach_grad();
  for (const auto& [path, parameter] : net.collect_params()) {
    if (parameter->is_differentiable()) variables.push_back(parameter->data());
  }
  autograd::BackwardOptions earlier;
  for (const Tensor& x : variables) earlier.head_grads.push_back(full(x.shape(), 7, x.dtype()));
  autograd::backward(variables, earlier);

  Tensors outputs;
  {
    const autograd::Record recording(call.training);
    outputs = net(inputs);
  }
  Tensors heads{variables[0].detach()};
  heads[0].attach_grad();  // So that there is a pass even if every output is detached.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (call.used_outputs[i]) heads.push_back(outputs[i]);
  }
  autograd::BackwardOptions pass;
  for (const Tensor& head : heads) pass.head_grads.push_back(head_gradient(head));
  autograd::backward(heads, pass);

  observe_all("recorded output ", outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    observe("the gradient of input " + std::to_string(i), inputs[i].grad());
  }
  for (const auto& [path, parameter] : net.collect_params()) {
    parameter->is_differentiable() ? observe("the gradient of " + path, parameter->grad())
                                   : observe("the state " + path, parameter->data());
  }
}

}  // namespace

Scenario::Scenario(std::uint64_t seed)
    : model(testing::random_graph(seed, 2 + static_cast<int>(seed % 8))) {
  Dice dice(seed);
  model.graph = with_detours(model.graph, dice);
  for (const bool changes_batch : {false, true}) {
    Call call{changes_batch ? "another batch" : "the first batch", {}, dice.chance(70), {}};
    const std::int64_t batch = model.inputs[0].shape()[0];
    for (Tensor input : model.inputs) {
      if (changes_batch && input.shape()[0] == batch) {
        input = batch > 1 ? slice_axis(input, 0, 1) : concat({input, -input}, 0);
      }
      std::vector<float> values = input.to_vector();
      call.description += ", " + make_awkward(values, dice);
      call.inputs.push_back(Tensor::from(values, input.shape()));
    }
    for (std::size_t i = 0; i < model.graph.outputs().size(); ++i) {
      call.used_outputs.push_back(i + 1 < model.graph.outputs().size() && dice.chance(70));
    }
    calls.push_back(std::move(call));
  }
}

Run run(const Scenario& scenario, const Mode& mode) {
  const testing::Case& model = scenario.model;
  SymbolBlock net(model.graph, model.input_names, model.weights);
  net.cast(mode.dtype);
  net.hybridize(mode.flags);
  Run result;
  Tensors samples;
  for (const Tensor& input : model.inputs) samples.push_back(cast(input, mode.dtype));
  for (const std::string& backend : mode.backends) {
    result.claimed_nodes +=
        net.optimize_for(samples, {.backend = backend}, mode.options).claimed_nodes();
  }
  load_module(mode.device);
  for (const Call& call : scenario.calls) {
    random::seed(1);
    const Metrics before = metrics();
    try {
      make_call(net, call, mode, result);
    } catch (const Error& error) {
      result.observations.push_back({call.description + ": an error", {}});
      result.last_error = error.what();
    }
    if (mode.device == "cpu") continue;
    result.claimed_nodes += std::max<std::int64_t>(
        0, metrics().lazy_operators_compiled - before.lazy_operators_compiled -
               (metrics().cpu_fallbacks - before.cpu_fallbacks));
  }
  load_module("cpu");
  return result;
}

}  // namespace parton::differential
