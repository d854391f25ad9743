// Operators that are nothing but a shape rule and a lowering.
#include <cmath>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

// x * sigmoid(beta * x), which refuses a negative `beta`.
struct CheckedSwish final : LoweredOperator {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(1, {{1}, inputs.dtype(0)});
    return {inputs[0]};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor beta =
        call("core.check", {args.inputs[1], cast(args.inputs[1] >= 0, DType::boolean)},
             {{"message", "beta must not be negative"}});
    return {x * sigmoid(x * beta)};
  }
};

Fn checked_swish() {
  const std::string name = "Custom:checked_swish";
  if (find_operator(name) == nullptr) register_operator<CheckedSwish>({name, {"data", "beta"}});
  return Fn([name](const Tensors& inputs) { return invoke(name, inputs); });
}

TEST_CASE("an operator gets a kernel and a gradient from its lowering", "[ops][lowering]") {
  const Floats values{-2, -0.5, 0, 1, 3};
  Floats expected;
  Floats slopes;
  float beta_slope = 0;
  for (const float x : values) {
    const float gate = 1 / (1 + std::exp(-2 * x));
    expected.push_back(x * gate);
    slopes.push_back(gate + 2 * x * gate * (1 - gate));
    beta_slope += x * x * gate * (1 - gate);
  }
  Fn net = checked_swish();
  in_every_mode(net, [&] {
    Tensors inputs{vector_of(values), vector_of({2})};
    CHECK_CLOSE(net(inputs)[0], vector_of(expected));
    CHECK(net(Tensors{zeros({0, 3}), inputs[1]})[0].shape() == Shape{0, 3});
    const Tensors halves{cast(inputs[0], DType::float16), cast(inputs[1], DType::float16)};
    CHECK_SAME(net(halves)[0], cast(vector_of(expected), DType::float16));
    for (Tensor& input : inputs) input.attach_grad();
    const autograd::Record recording;
    const Tensors gradients = autograd::grad(net(inputs), inputs);
    CHECK_CLOSE(gradients[0], vector_of(slopes));
    CHECK_CLOSE(gradients[1], vector_of({beta_slope}));
  });
}

TEST_CASE("an error inside a lowering names the operator, once", "[ops][lowering]") {
  Fn net = checked_swish();
  in_every_mode(net, [&] {
    const auto run = [&] { net(Tensors{ones({2}), vector_of({-1})})[0].to_vector(); };
    CHECK_THROWS_AS(run(), InvalidValue);
    CHECK_THAT(error_of(run), says("Custom:checked_swish: beta must not be negative") &&
                                  !says("checked_swish: Custom:checked_swish"));
  });
}

TEST_CASE("a profile names the operator, not the pieces of its lowering", "[ops][lowering]") {
  Fn net = checked_swish();
  if (GENERATE(false, true)) net.hybridize();
  const Tensors inputs{ones({2}), ones({1})};
  const profiler::Report report = profiler::profile([&] { net(inputs); });
  REQUIRE(!report.rows.empty());
  for (const profiler::Row& row : report.rows) CHECK(row.op == "Custom:checked_swish");
}

TEST_CASE("the optimizer's kernel is right in the memory of its inputs", "[ops]") {
  const auto op =
      Operator::create("_optimizer_update",
                       {{"rule", "adam"}, {"momentum", 0.9}, {"decay", 0.99}, {"epsilon", 1e-3}});
  REQUIRE(op->reusable_inputs() == std::vector<Reuse>{{0, 0}, {1, 3}, {2, 4}});
  const Tensors inputs{random::normal({103}), random::normal({103}),
                       vector_of({0.1, 0.2, 1, 0.3, 1}), random::normal({103}),
                       random::uniform({103})};
  std::vector<Floats> memory;
  std::vector<TensorView> views;
  for (const Tensor& input : inputs) {
    views.push_back({memory.emplace_back(input.to_vector()).data(), input.spec()});
  }
  op->compute({.inputs = views, .outputs = std::vector{views[0], views[3], views[4]}});
  const Tensors expected = invoke("_optimizer_update", inputs, op->attrs());
  for (const auto [output, input] : op->reusable_inputs()) {
    CHECK(memory[input] == expected[output].to_vector());
  }
}

}  // namespace
}  // namespace parton::test
