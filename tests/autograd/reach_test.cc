// A backward pass reaches the same parameters and inputs in every mode.
#include "support/support.h"

namespace parton::test {
namespace {

Tensors recorded_call(Block& net, const Tensors& inputs) {
  const autograd::Record recording;
  return net(inputs);
}

TEST_CASE("an output that the loss does not use has no part in the gradients", "[autograd]") {
  Fn net;
  nn::Dense& shared = net.add("shared", nn::Dense(2));
  nn::Dense& side = net.add("side", nn::Dense(1));
  net.body = [&](const Tensors& x) {
    const Tensor h = shared(x[0]);
    // At 0 the slope of sqrt is infinite, and digamma has none at all.
    return Tensors{h * 2, sqrt(relu(h - 5)), invoke("digamma", {side(h)})[0], side(x[1])};
  };
  net.initialize(init::One());
  in_every_mode(net, [&] {
    Tensor other = full({1, 2}, 3);
    other.attach_grad();
    const Tensors inputs{ones({1, 2}), other};
    recorded_call(net, inputs)[3].backward();
    recorded_call(net, inputs)[0].backward();
    CHECK(shared.weight().grad().to_vector() == Floats(4, 2));
    CHECK(side.weight().grad().to_vector() == Floats(2, 3));
    CHECK(other.grad().to_vector() == Floats(2, 1));
    CHECK_ERROR(recorded_call(net, inputs)[2].backward(), says("digamma: it has none"));
  });
}

TEST_CASE("a part of a split that is not used counts as zero", "[autograd]") {
  Fn net([](const Tensors& x) { return split(exp(x[0]) * 2, 2); });
  in_every_mode(net, [&] {
    Tensor x = zeros({1, 2});
    x.attach_grad();
    recorded_call(net, {x})[1].backward();
    CHECK(x.grad().to_vector() == Floats{0, 2});
  });
}

TEST_CASE("a detached backbone is not decayed, after an export either", "[autograd]") {
  const bool uses_operator = GENERATE(false, true);
  Fn net;
  nn::Dense& backbone = net.add("backbone", nn::Dense(2));
  nn::Dense& head = net.add("head", nn::Dense(1));
  net.body = [&](const Tensors& x) {
    const Tensor features = relu(backbone(x[0]));
    const Tensor frozen = uses_operator ? stop_gradient(features) : features.detach();
    return Tensors{head(frozen), frozen};
  };
  net.initialize(init::One());
  const auto check = [](Block& block) {
    const ParameterDict all = block.collect_params();
    Trainer trainer(all, "sgd", {{"wd", 0.5}});
    const Tensors outputs = recorded_call(block, {ones({1, 2})});
    const Floats before = all.at("head.weight").data().to_vector();
    CHECK_ERROR(outputs[1].backward(), says("not recorded"));
    outputs[0].backward();
    trainer.step(1);
    CHECK(all.at("backbone.weight").data().to_vector() == Floats(4, 1));
    CHECK(all.at("head.weight").data().to_vector() != before);
  };
  in_every_mode(net, [&] { check(net); });
  SymbolBlock imported = TempFolder().round_trip(net);
  in_every_mode(imported, [&] { check(imported); });
}

}  // namespace
}  // namespace parton::test
