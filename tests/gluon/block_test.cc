#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

struct Residual : HybridBlock {
  nn::Dense& dense = add("dense", nn::Dense(4));
  Parameter& gain = param("gain", {1}, {.init = init::Constant(2.0)});

  Tensor forward(const Tensor& x) override { return x + dense(x) * gain.data(); }
};

TEST_CASE("parameters have paths, and settle their shapes at the first call", "[gluon]") {
  nn::HybridSequential net;
  Residual& block = net.add(Residual());
  if (GENERATE(false, true)) net.hybridize();
  CHECK(net.collect_params().paths() == Strings{"0.gain", "0.dense.weight", "0.dense.bias"});
  CHECK_ERROR(net(ones({2, 4})), says("parameter '") && says("call initialize()"));

  net.initialize(init::One());
  CHECK(block.dense.weight().shape() == Shape{4, -1});
  CHECK_ERROR(block.dense.weight().data(), says("settled by the block's first call"));
  nn::HybridSequential moved = std::move(net);
  CHECK(moved(ones({2, 4})).to_vector() == Floats(8, 9));
  CHECK(block.dense.weight().shape() == Shape{4, 4});
  CHECK_ERROR(moved(ones({2, 5})),
              says("0.dense: the shape of the input is (2, 5)") && says("features=4"));
  CHECK_ERROR(moved.collect_params().at("0.dense.wieght"), says("did you mean '0.dense.weight'"));
}

TEST_CASE("data() is a snapshot, and a dictionary outlives its block", "[gluon]") {
  ParameterDict parameters;
  {
    Residual block;
    block.initialize();
    parameters = block.collect_params();
  }
  Parameter& gain = parameters.at("gain");
  const Tensor before = gain.data();
  gain.set_data(vector_of({5}));
  CHECK(before.item() == 2);
  CHECK(gain.data().item() == 5);
  CHECK_ERROR(gain.set_data(ones({2})), says("float32 (1,)") && says("float32 (2,)"));
  gain.initialize();
  CHECK(gain.data().item() == 5);
  gain.initialize({}, /*force=*/true);
  CHECK(gain.data().item() == 2);
}

TEST_CASE("a deferred shape that no operator settles says so", "[gluon]") {
  Fn net;
  Parameter& scale = net.param("scale", {-1});
  net.body = [&](const Tensors& x) { return Tensors{x[0] * scale.data()}; };
  net.initialize(init::One());
  CHECK_ERROR(net(ones({3})), says("'rhs' is not known"));
  scale.set_shape({3});
  CHECK(net(ones({3})).to_vector() == Floats{1, 1, 1});
}

TEST_CASE("children must be added, whole, under names of their own", "[gluon]") {
  Fn net;
  nn::Dense stray(2);
  stray.initialize();
  net.body = [&](const Tensors& x) { return stray(x); };
  if (GENERATE(false, true)) net.hybridize();
  CHECK_ERROR(net(ones({1, 2})), says("never added"));

  net.add("a", std::make_unique<nn::Flatten>());
  CHECK_ERROR(net.add("a", nn::Flatten()), says("already has"));
  CHECK_ERROR(net.param("a.b", {1}), says("dot"));
  HybridBlock& base = stray;
  CHECK_ERROR(net.add("b", std::move(base)), says("slice"));
  CHECK(stray(ones({1, 2})).shape() == Shape{1, 2});
}

TEST_CASE("tied parameters are one, even after tracing", "[gluon]") {
  nn::HybridSequential net;
  nn::Dense& first = net.add(nn::Dense(1, {.use_bias = false}));
  nn::Dense& second = net.add(nn::Dense(1, {.use_bias = false}));
  net.initialize(init::Constant(2.0));
  net.hybridize();
  CHECK(net(ones({1, 1})).item() == 4);
  second.weight().tie_to(first.weight());
  first.weight().set_data(full({1, 1}, 3));
  CHECK(net(ones({1, 1})).item() == 9);

  nn::Dense twin(1, {.use_bias = false});
  twin.share_parameters(first.collect_params());
  CHECK(twin(ones({1, 1})).item() == 3);
  nn::Dense wider(2, {.use_bias = false});
  CHECK_ERROR(wider.share_parameters(first.collect_params()), says("cannot be tied"));
}

TEST_CASE("initializers have their documented scales", "[gluon]") {
  const auto deviation = [](const Initializer& init) {
    return std::sqrt(mean(square(init({200, 50, 2, 2}))).item<double>());
  };
  CHECK(std::abs(deviation(init::Uniform()) / (0.07 / std::sqrt(3)) - 1) < 0.02);
  CHECK(std::abs(deviation(init::Normal(0.5)) / 0.5 - 1) < 0.02);
  CHECK(std::abs(deviation(init::Xavier()) / std::sqrt(1.0 / 500) - 1) < 0.02);
  CHECK(std::abs(deviation(init::MSRAPrelu("in", 0)) / std::sqrt(2.0 / 200) - 1) < 0.02);
  CHECK_ERROR(init::Xavier({.factor_type = "both"}), says("avg, in or out"));
}

TEST_CASE("a model built from layers loads Gluon's parameters and gives its results", "[gluon]") {
  nn::HybridSequential net = fixture_net();
  const NamedTensors results = load_tensors(fixture("mxnet/net-results.params"));
  CHECK_CLOSE(net(results[0].value), results[1].value);
}

TEST_CASE("a failed load changes no parameter, and lists all that is wrong", "[gluon]") {
  const TempFolder folder;
  nn::HybridSequential net = small_mlp();
  const Tensor x = ones({1, 2});
  const Tensor before = net(x);
  net.save_parameters(folder / "good.params");
  save_tensors(folder / "bad.params",
               {{"0.weight", ones({8, 2})}, {"0.bias", ones({9})}, {"other", x}});
  CHECK_ERROR(net.load_parameters(folder / "bad.params"),
              says("bad.params") && says("'0.bias' is float32 (9,)") &&
                  says("lacks the parameters 1.weight, 1.bias") && says("other"));
  CHECK_SAME(net(x), before);

  save_tensors(folder / "part.params", {{"arg:1.bias", ones({3}, DType::float64)}, {"other", x}});
  net.load_parameters(folder / "part.params",
                      {.allow_missing = true, .ignore_extra = true, .cast_dtype = true});
  CHECK_CLOSE(net(x), before + 1.0);
  net.load_parameters(folder / "good.params");
  CHECK_SAME(net(x), before);
}

TEST_CASE("hooks run around calls, and hybridizing warns about the children's", "[gluon]") {
  nn::HybridSequential net = small_mlp();
  Strings events;
  net.register_forward_pre_hook(
      [&](const Block&, const Tensors&) { events.emplace_back("before"); });
  const HookHandle child =
      net[1].register_forward_hook([&](const Block&, const Tensors&, const Tensors& outputs) {
        events.push_back(to_string(outputs[0].shape()));
      });
  net(ones({1, 2}));
  const Warnings warnings;
  net.hybridize();
  net(ones({1, 2}));
  CHECK(events == Strings{"before", "(1, 3)", "before"});
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0], says("hooks of 1 will not run"));
  child.detach();
  net.hybridize();
  CHECK(warnings.messages.size() == 1);
}

TEST_CASE("attention follows its formula, and a mask hides positions", "[gluon]") {
  nn::MultiHeadAttention attention(4, 2, {.use_bias = false});
  attention.initialize(
      init::Constant(equal(expand_dims(arange(0, 4), 0), expand_dims(arange(0, 4), 1))));
  if (GENERATE(false, true)) attention.hybridize();
  const Tensor x = random::normal({2, 3, 4});
  Tensors heads;
  for (const Tensor& part : split(x, 2, -1)) {
    heads.push_back(
        batch_dot(softmax(batch_dot(part, part, {.transpose_b = true}) / std::sqrt(2)), part));
  }
  CHECK_CLOSE(attention(x), concat(heads, -1));
  const Tensor mask = Tensor::from(Floats{1, 1, 0, 1, 1, 0}, {2, 1, 3});
  CHECK_CLOSE(attention({x, x, mask})[0], attention({x, slice_axis(x, 1, 0, 2)})[0]);
}

TEST_CASE("the small layers follow their formulas", "[gluon]") {
  nn::HybridConcatenate net(1);
  net.add(nn::PReLU());
  net.add(nn::ELU(2));
  net.add(nn::SELU());
  net.add(nn::Swish(3));
  net.add(nn::HybridLambda([](const Tensor& x) { return x * 5.0; }));
  net.add(nn::InstanceNorm({.epsilon = 0}));
  net.add(nn::GroupNorm(1, 5));
  net.initialize();
  if (GENERATE(false, true)) net.hybridize();
  const float e = std::expm1(-1.0F);
  CHECK_CLOSE(
      net(Tensor::from(Floats{-1, 3}, {1, 1, 2})),
      Tensor::from(Floats{-0.25F, 3, 2 * e, 3, 1.7580993F * e, 3.152103F, -1 / (1 + std::exp(3.0F)),
                          3 / (1 + std::exp(-9.0F)), -5, 15, -1, 1, -2 / 3.0F, 2 / 3.0F},
                   {1, 7, 2}));
  CHECK(nn::Lambda([](const Tensor& x) { return x * x.item(); })(vector_of({3})).item() == 9);
}

TEST_CASE("a summary sees inside a hybridized block, and leaves it as it was", "[gluon]") {
  nn::HybridSequential net = fixture_net();
  net.hybridize();
  const Tensor x = ones({5, 2, 4, 4});
  const Tensor before = net(x);
  const autograd::Record training;
  CHECK_THAT(net.summary({x}), says("0 (Conv)") && says("(5, 4, 4, 4)          76") &&
                                   says("143 parameters, of which 135 are trained"));
  const autograd::Pause inference;
  const std::int64_t launches = metrics().graphs_launched;
  CHECK_SAME(net(x), before);
  CHECK(metrics().graphs_launched == launches + 1);
}

TEST_CASE("a summary counts the parameters of children that are never called", "[gluon]") {
  nn::HybridSequential net;
  net.add(nn::LSTM(3));
  net.initialize();
  // Four gates of 3 units, each with weights for 2 inputs and 3 states, and two biases.
  CHECK_THAT(net.summary({ones({5, 1, 2})}),
             says("(5, 1, 3)          84") && says("(5, 1, 3)           0"));
}

TEST_CASE("layers check their arguments at once", "[gluon]") {
  CHECK_ERROR(nn::Dense(0), says("units is 0"));
  CHECK_ERROR(nn::Dense(2, {.activation = "rleu"}), says("'rleu'") && says("relu"));
  CHECK_ERROR(nn::Conv2D(4, {3, 3, 3}), says("kernel_size is (3, 3, 3)"));
  CHECK_ERROR(nn::Conv2D(5, 3, {.groups = 2}), says("2 groups"));
  CHECK_ERROR(nn::Dropout(1.5), says("1.5"));
  CHECK_ERROR(nn::MultiHeadAttention(10, 3), says("3 heads"));
}

}  // namespace
}  // namespace parton::test
