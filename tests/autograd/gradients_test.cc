#include <cmath>

#include "support/mxnet_answers.h"
#include "support/support.h"

namespace parton::test {
namespace {

using Function = std::function<Tensors(const Tensors&)>;

// A fixed mix of all outputs. Its square makes the second derivative of a linear operator nonzero.
Tensor objective(const Function& function, const Tensors& inputs) {
  random::seed(1);
  Tensor total = zeros({1}, DType::float64);
  for (const Tensor& output : function(inputs)) {
    const Tensor y = cast(reshape(output, {-1}), DType::float64);
    total += sum(y * cos(arange(0, static_cast<double>(y.shape()[0]), 1, DType::float64)));
  }
  return total + square(total) * 0.01;
}

// Compares a gradient with central differences along a random direction, for one input.
void check_direction(const std::function<Tensor(const Tensors&)>& scalar, const Tensors& inputs,
                     std::size_t input, const Tensor& gradient) {
  constexpr double step = 1e-6;
  random::seed(input);
  const Tensor direction = cast(random::normal(inputs[input].shape()), DType::float64);
  const auto moved = [&](double by) {
    Tensors shifted = inputs;
    shifted[input] = inputs[input].detach() + direction * by;
    return scalar(shifted).item<double>();
  };
  const double expected = (moved(step) - moved(-step)) / (2 * step);
  const auto actual = sum(gradient * direction).item<double>();
  CAPTURE(input, actual, expected);
  CHECK(std::abs(actual - expected) <= 1e-5 * (1 + std::abs(expected)));
}

void check_gradients(const Function& function, Tensors inputs,
                     const std::vector<std::size_t>& wanted, bool second_order) {
  const auto first = [&](const Tensors& at) { return objective(function, at); };
  const auto gradients_at = [&](Tensors& at, bool create_graph) {
    Tensors variables;
    for (const std::size_t i : wanted) {
      at[i] = at[i].detach();
      at[i].attach_grad();
      variables.push_back(at[i]);
    }
    const autograd::Record recording(autograd::is_training());
    return std::pair(variables,
                     autograd::grad({first(at)}, variables, {.create_graph = create_graph}));
  };
  const auto [variables, gradients] = gradients_at(inputs, second_order);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    check_direction(first, inputs, wanted[i], gradients[i]);
  }
  if (!second_order) return;

  const auto mix = [](const Tensors& values) {
    return objective([](const Tensors& same) { return same; }, values);
  };
  const auto second = [&](Tensors at) { return mix(gradients_at(at, false).second); };
  Tensors curvature;
  {
    const autograd::Record recording(autograd::is_training());
    curvature = autograd::grad({mix(gradients) + sum(variables[0]) * 0.0}, variables);
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    check_direction(second, inputs, wanted[i], curvature[i]);
  }
}

// The table is that of MXNet's answers, with values that avoid every kink and pole.
TEST_CASE("every operator's gradients agree with finite differences", "[autograd]") {
  const autograd::ModeScope mode(GENERATE(false, true));
  int checked = 0;
  for (const MxnetAnswer& answer : mxnet_answers()) {
    if (answer.gradient_order == 0) continue;
    CAPTURE(answer.op, to_string(answer.attrs));
    Tensors inputs;
    std::vector<std::size_t> wanted;
    random::seed(checked++);
    for (const Tensor& given : answer.inputs) {
      const bool is_real = is_floating(given.dtype());
      if (!is_real || std::ranges::count(answer.fixed, inputs.size()) > 0) {
        inputs.push_back(is_real ? cast(given, DType::float64) : given);
        continue;
      }
      wanted.push_back(inputs.size());
      const auto [low, high] = answer.domain;
      inputs.push_back(cast(random::uniform(given.shape(), low, high), DType::float64));
    }
    if (wanted.empty()) continue;
    const Function eager = [&](const Tensors& at) { return answer.apply(at); };
    check_gradients(eager, inputs, wanted, answer.gradient_order == 2);
    Fn block(eager);
    block.hybridize({.inline_limit = 0});
    check_gradients([&](const Tensors& at) { return block(at); }, inputs, wanted, false);
  }
  CHECK(checked > 500);
}

TEST_CASE("loss heads have the gradients of their losses", "[autograd]") {
  Tensor x = random::normal({4, 3});
  x.attach_grad();
  const Tensor classes = vector_of({2, 0, 1, 2});
  const Tensor one_hot = equal(expand_dims(classes, 1), arange(0, 3));
  const Tensor target = random::uniform({4, 3});
  const auto gradient_of = [&](const std::function<Tensor()>& forward) {
    const autograd::Record recording;
    return autograd::grad({forward()}, {x})[0];
  };
  const auto head = [&](const char* op, const Tensor& label, const Options& attrs = {}) {
    return gradient_of([&] { return invoke(op, {x, label}, attrs)[0]; });
  };
  CHECK_CLOSE(head("SoftmaxOutput", classes),
              gradient_of([&] { return -sum(log_softmax(x) * one_hot); }));
  CHECK_CLOSE(head("SoftmaxOutput", classes,
                   {{"use_ignore", true},
                    {"ignore_label", 2},
                    {"normalization", "valid"},
                    {"grad_scale", 3}}),
              gradient_of([&] {
                return sum(log_softmax(x) * one_hot * vector_of({1, 1, 0})) * -1.5;
              }));
  CHECK_CLOSE(head("LinearRegressionOutput", target),
              gradient_of([&] { return square(x - target) / 6; }));
  CHECK_CLOSE(head("MAERegressionOutput", target),
              gradient_of([&] { return abs(x - target) / 3; }));
  CHECK_CLOSE(head("LogisticRegressionOutput", target),
              gradient_of([&] { return (activation(x, "softrelu") - x * target) / 3; }));
  CHECK_CLOSE(gradient_of([&] {
                return cast(x, DType::float64) * 2.0 + cast(stop_gradient(x), DType::float64);
              }),
              full({4, 3}, 2));
}

// Its gradient is deliberately not the true one, so that the test can tell it was used.
struct StraightThrough : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  void compute(const KernelArgs& args) const override {
    for (std::int64_t i = 0; i < args.inputs[0].size(); ++i) {
      args.outputs[0].as<float>()[i] = std::round(args.inputs[0].as<float>()[i]);
    }
  }
  Tensors gradient(const GradientArgs& args) const override { return {args.output_grads[0]}; }
};

TEST_CASE("an application's operator brings its own gradient", "[autograd]") {
  register_operator<StraightThrough>({"straight_through", {"data"}});
  Fn net([](const Tensor& x) { return square(invoke("straight_through", {x})[0]); });
  for (const HybridizeFlags& flags :
       {HybridizeFlags{.active = false}, {.static_alloc = true}, {.backend = backend_of({})}}) {
    net.hybridize(flags);
    Tensor x = vector_of({1.2F, 2.7F});
    x.attach_grad();
    const autograd::Record recording;
    net(x).backward();
    CHECK(x.grad().to_vector() == Floats{2, 6});
  }
}

}  // namespace
}  // namespace parton::test
