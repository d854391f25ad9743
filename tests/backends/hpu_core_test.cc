// What hpu gains from compiling core operators: whole models, any epilogue, indices and updates.
#include "backends/on_hpu.h"

namespace parton::test {
namespace {

Tensor of(const std::string& op, const Tensors& inputs, const Options& attrs = {}) {
  return invoke(op, inputs, attrs)[0];
}

Tensor labels_below(std::int64_t classes, const Shape& shape, DType dtype = DType::float32) {
  return cast(floor(random::uniform(shape) * static_cast<double>(classes)), dtype);
}

TEST_CASE("hpu claims whatever lowers", "[hpu]") {
  NEEDS_BACKEND("hpu");
  using In = const Tensor&;
  const Tensor weights = random::normal({6, 3, 2, 3, 2});
  const Tensor channels = random::uniform({6}, 0.5, 1.5);
  const std::map<std::string, std::function<Tensor(In)>> models{
      {"matmul",
       [](In x) {
         return matmul(x, transpose(slice_axis(x, 0, 0, 1), {0, 1, 3, 2}));
       }},
      {"einsum",
       [](In x) {
         return einsum("bchw,bdhw->cdb", {x, x});
       }},
      {"slice",
       [](In x) {
         return slice(x, {{}, {1}, {.step = -2}, {1, 7, 3}});
       }},
      {"where", [](In x) { return where(x > 0.1, erf(x), sin(x)); }},
      {"max",
       [](In x) {
         return max(x, {1, 3}, true) - min(x, {2}, true);
       }},
      {"planes",
       [](In x) {
         return sum(x, {1}, true) * max(x, {1, 2}, true) + mean(x, {2}, true);
       }},
      {"take",
       [](In x) {
         return take(x, cast(argmax(sum(x, {0, 1}), 1), DType::int32), 3);
       }},
      {"topk", [](In x) { return topk(x, 3, 2).values + sum(cumsum(sort(x), 1)) / 100; }},
      {"Pad",
       [](In x) {
         return of("Pad", {x}, {{"mode", "reflect"}, {"pad_width", Shape{0, 0, 0, 0, 1, 2, 3, 1}}});
       }},
      {"resize",
       [](In x) {
         return of("_contrib_BilinearResize2D", {x}, {{"height", 11}, {"width", 5}});
       }},
      {"UpSampling",
       [](In x) {
         return of("UpSampling", {x}, {{"scale", 2}, {"sample_type", "nearest"}, {"num_args", 1}});
       }},
      {"InstanceNorm",
       [&](In x) {
         return of("InstanceNorm", {x, channels, channels});
       }},
      {"LRN",
       [](In x) {
         return l2_normalization(of("LRN", {x}, {{"nsize", 3}}));
       }},
      {"float16",
       [](In x) { return cast(flip(cast(x, DType::float16), {1}) * 2.0, DType::float32); }},
      {"volumes", [&](In x) {
         const Tensor y =
             convolution(reshape(x, {2, 6, 7, 2, 4}), weights, {}, {.pad = {1, 1, 0}, .groups = 2});
         return pooling(y, {3, 2, 2}, {.stride = {2, 1, 1}, .pad = {1, 0, 1}});
       }}};
  for (const auto& [name, model] : models) {
    CAPTURE(name);
    Fn net(model);
    run_on_hpu(net, {random::normal({2, 6, 7, 8})});
  }
}

TEST_CASE("hpu runs embeddings and recurrent layers, and packs their weights once", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net;
  net.add(nn::Embedding(50, 12));
  net.add(nn::LSTM(20, {.num_layers = 2, .bidirectional = true}));
  net.add(nn::GRU(9));
  const Tensor tokens = labels_below(50, {7, 3}, GENERATE(DType::float32, DType::int32));
  randomize(net, tokens);
  const Strings kernels = run_on_hpu(net, {tokens});
  CHECK(std::ranges::count(kernels, "gather") == 1);
  CHECK(std::ranges::count(kernels, "packing of weights") == 0);
}

TEST_CASE("hpu sums the gradient of a frequent token without drift", "[hpu]") {
  NEEDS_BACKEND("hpu");
  constexpr std::int64_t count = 300000;
  Fn net([](const Tensors& in) {
    return invoke("core.scatter", in, {{"axis", 0}, {"combine", "add"}});
  });
  const Tensors inputs{zeros({2, 3}), ones({count}, DType::int64), full({count, 3}, 0.1)};
  REQUIRE(net.optimize_for(inputs, {.backend = "hpu"}).claimed_nodes() == 1);
  CHECK_CLOSE(net(inputs)[0], Tensor::from(Floats{0, 0, 0, 3e4, 3e4, 3e4}, {2, 3}));
}

TEST_CASE("any short chain of elementwise operators is an epilogue", "[hpu]") {
  NEEDS_BACKEND("hpu");
  using In = const Tensor&;
  const std::vector<std::function<Tensor(In, In)>> chains{
      [](In y, In) { return y * sigmoid(y); }, [](In y, In) { return y * clip(y + 3, 0, 6) / 6; },
      [](In y, In) { return y * tanh(log1p(exp(y))); },
      [](In y, In gate) { return where(y > 0, y, exp(y) - 1) * gate; }};
  struct Layer {
    Shape input;
    std::int64_t kernel;
    nn::ConvOptions options;
  };
  const Layer layer =
      GENERATE(Layer{{1, 32, 29, 31}, 3, {.padding = 1}}, Layer{{2, 5, 9, 9}, 1, {}},
               Layer{{2, 70, 9, 11}, 3, {.groups = 70}});
  const int bits = GENERATE(512, 32);
  for (const auto& chain : chains) {
    CAPTURE(layer.input, bits, &chain - chains.data());
    Fn net;
    nn::Conv2D& conv = net.add("conv", nn::Conv2D(70, layer.kernel, layer.options));
    net.body = [&](const Tensors& in) {
      return Tensors{in.size() == 1 ? conv(in[0]) : chain(conv(in[0]), in[1])};
    };
    const Tensor x = random::normal(layer.input);
    randomize(net, x);
    const Tensors inputs{x, random::normal(net(x).shape())};
    CHECK(without_copies(run_on_hpu(net, inputs, {{"max_vector_bits", bits}})).size() == 1);
  }
}

TEST_CASE("hpu reports a bad label in the default kernel's words", "[hpu]") {
  NEEDS_BACKEND("hpu");
  loss::SoftmaxCrossEntropy loss;
  const Tensor scores = random::normal({2, 3});
  REQUIRE(loss.optimize_for({scores, vector_of({0, 2})}, {.backend = "hpu"}).left_out.empty());
  CHECK_THROWS_AS(loss(scores, vector_of({0, 7})), InvalidValue);
  CHECK_ERROR(loss(scores, vector_of({0, 7})), says("7") && says("label"));
}

TEST_CASE("a lazy hpu checks labels even if only their gradient is read", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const OnDevice device("hpu");
  Tensor scores = zeros({2, 3});
  scores.attach_grad();
  {
    const autograd::Record recording;
    loss::SoftmaxCrossEntropy()(scores, vector_of({0, 7})).backward();
  }
  CHECK_ERROR(scores.grad().to_vector(), says("7") && says("label"));
}

// The parameters after three steps.
Tensors trained(const std::string& optimizer, const std::string& device,
                const HybridizeFlags& flags) {
  random::seed(3);
  nn::HybridSequential net;
  net.add(nn::Conv3D(8, 2, {.groups = 2}));
  net.add(nn::AvgPool3D(2));
  net.add(nn::HybridLambda([](const Tensor& x) { return reshape(x, {0, 0, -3, 0}); }));
  net.add(nn::Conv2D(8, 3, {.padding = 1, .groups = 8, .use_bias = false}));
  net.add(nn::BatchNorm());
  net.add(nn::Swish());
  net.add(nn::GroupNorm(2));
  net.add(nn::Dropout(0.3));
  net.add(nn::Dense(5));
  const Tensor x = random::normal({4, 6, 5, 7, 9});
  const Tensor labels = labels_below(5, {4});
  randomize(net, x);
  net.hybridize(flags);
  const OnDevice on(device);
  Trainer trainer(net.collect_params(), optimizer, {{"wd", 0.01}});
  const Metrics before = metrics();
  for (int step = 0; step < 3; ++step) {
    {
      const autograd::Record recording;
      loss::SoftmaxCrossEntropy()(net(x), labels).backward();
    }
    trainer.step(4);
    mark_step();
  }
  CHECK(metrics().fallbacks_by_operator == before.fallbacks_by_operator);
  CHECK((metrics().graphs_launched > before.graphs_launched) == (flags.active || device != "cpu"));
  Tensors values;
  for (const auto& [path, parameter] : net.collect_params()) values.push_back(parameter->data());
  return values;
}

TEST_CASE("a training step has no fallback on hpu, with dropout, groups and the optimizer",
          "[hpu]") {
  NEEDS_BACKEND("hpu");
  const std::string optimizer = GENERATE("sgd", "nag", "adam", "adamw", "rmsprop", "adagrad");
  CAPTURE(optimizer);
  const Tensors expected = trained(optimizer, "cpu", {.active = false});
  for (const Tensors& actual : {trained(optimizer, "hpu", {.active = false}),
                                trained(optimizer, "cpu", {.backend = "hpu"})}) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(relative_error(actual[i], expected[i]) <= backend_tolerance);
    }
  }
}

TEST_CASE("a training step of a CNN and of an encoder has no fallback on hpu", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const bool lazy = GENERATE(false, true);
  nn::HybridSequential cnn;  // That of the demo.
  for (const int channels : {16, 32}) {
    cnn.add(nn::Conv2D(channels, 3, {.padding = 1, .activation = "relu"}));
    cnn.add(nn::MaxPool2D());
  }
  cnn.add(nn::Dense(128));
  cnn.add(nn::BatchNorm());
  cnn.add(nn::Activation("relu"));
  cnn.add(nn::Dense(10));
  zoo::Bert encoder({.vocabulary = 50,
                     .units = 16,
                     .hidden_units = 32,
                     .layers = 2,
                     .heads = 2,
                     .max_length = 9});
  const Tensors images{random::normal({4, 1, 28, 28})};
  const Tensors tokens{labels_below(50, {4, 7}, DType::int32), ones({4, 7})};
  const Tensor labels = labels_below(10, {4});
  for (const auto& [net, inputs] :
       {std::pair<HybridBlock*, Tensors>(&cnn, images), {&encoder, tokens}}) {
    CAPTURE(lazy, inputs.size());
    net->initialize();
    loss::SoftmaxCrossEntropy loss;
    const Options strict{{"strict", true}};
    const OnDevice device(lazy ? "hpu" : "cpu", lazy ? strict : Options());
    if (!lazy) net->hybridize({.backend = "hpu"}, strict);
    if (!lazy) loss.hybridize({.backend = "hpu"}, strict);
    Trainer trainer(net->collect_params(), "adam");
    const Metrics before = metrics();
    {
      const autograd::Record recording;
      loss((*net)(inputs).back(), labels).backward();
    }
    trainer.step(4);
    mark_step();
    CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);
    CHECK(metrics().graphs_launched > before.graphs_launched);
  }
}

TEST_CASE("a lazy hpu updates weights and states in place", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const OnDevice device("hpu");
  nn::Dense net(30, {.use_bias = false});
  net.initialize();
  Trainer trainer(net.collect_params(), "adam");
  std::vector<const void*> addresses;
  for (int step = 0; step < 4; ++step) {
    {
      const autograd::Record recording;
      net(ones({2, 20})).backward();
    }
    mark_step();
    const std::int64_t before = memory_stats().allocations;
    trainer.step(2);
    mark_step();
    if (step > 1) CHECK(memory_stats().allocations - before == 1);  // The five rates.
    addresses.push_back(net.collect_params().at("weight").data().data());
  }
  CHECK(addresses[2] == addresses[3]);
}

TEST_CASE("hpu computes an optimizer's update in one pass", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) {
    return invoke("_optimizer_update", in,
                  {{"rule", "adam"}, {"momentum", 0.9}, {"decay", 0.99}, {"epsilon", 1e-8}});
  });
  const Shape shape{300, 70};
  const Strings kernels =
      run_on_hpu(net, {random::normal(shape), random::normal(shape), random::uniform({5}),
                       random::normal(shape), random::uniform(shape)});
  CHECK(kernels == Strings{"elementwise _optimizer_update"});
}

}  // namespace
}  // namespace parton::test
