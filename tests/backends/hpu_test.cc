#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

// Checks that hpu takes the whole block and agrees with the default kernels, in the same bits on
// any number of threads. Returns the kernels that it runs.
Strings run_on_hpu(HybridBlock& net, const Tensors& inputs, Options options = {}) {
  net.hybridize({.active = false});
  const Tensors expected = net(inputs);
  options.set("strict", true);
  options.set("verify", true);
  const PartitionReport report = net.optimize_for(inputs, {.backend = "hpu"}, options);
  REQUIRE(report.subgraphs.size() == 1);
  const auto on_threads = [&](int count) {
    const ThreadCount limit(count);
    const std::int64_t fallbacks = metrics().cpu_fallbacks;
    Tensors outputs = net(inputs);
    CHECK(metrics().cpu_fallbacks == fallbacks);
    return outputs;
  };
  const Tensors serial = on_threads(1);
  for (const int threads : {2, 3}) {
    const Tensors parallel = on_threads(threads);
    for (std::size_t i = 0; i < expected.size(); ++i) CHECK_SAME(parallel[i], serial[i]);
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CHECK(relative_error(serial[i], expected[i]) <= 2e-5);
  }
  return report.subgraphs[0].kernels;
}

Strings without_copies(Strings kernels) {
  std::erase(kernels, "copy");
  return kernels;
}

void randomize(Block& net, const Tensor& x) {
  net.initialize(init::Xavier());
  net(x);
  for (const auto& [path, parameter] : net.collect_params()) {
    if (parameter->shape().rank() == 1) {
      parameter->set_data(random::uniform(parameter->shape(), 0.5, 1.5));
    }
  }
}

TEST_CASE("hpu passes the backend check on every instruction set", "[hpu]") {
  const int bits = GENERATE(512, 256, 128, 32);
  const testing::CheckReport report = testing::check_backend(
      "hpu", {.backend_options = {{"max_vector_bits", bits}, {"verify", true}},
              .seed = static_cast<std::uint64_t>(bits),
              .operator_variants = 20,
              .graphs = 400});
  INFO(report);
  CHECK(report.passed());
  CHECK(report.total.claimed > 0.85 * report.total.nodes);
}

TEST_CASE("hpu chooses a convolution algorithm by shape, and fuses what follows", "[hpu]") {
  struct Row {
    Shape input;
    std::int64_t filters;
    std::int64_t kernel;
    nn::ConvOptions options;
    std::string algorithm;
  };
  const Row row = GENERATE(
      Row{{1, 32, 29, 31}, 40, 3, {.padding = 1}, "Winograd F(4x4)"},
      Row{{2, 19, 40, 37}, 133, 3, {.padding = {0, 2}}, "Winograd F(4x4)"},
      Row{{1, 70, 16, 16}, 200, 3, {.padding = 1}, "Winograd F(4x4)"},
      Row{{1, 256, 6, 6}, 256, 3, {.padding = 1}, "Winograd F(2x2)"},
      Row{{1, 3, 45, 45}, 21, 7, {.strides = 2, .padding = 3}, "direct"},
      Row{{3, 300, 5, 5}, 500, 1, {}, "direct"},
      Row{{1, 24, 20, 20}, 36, 3, {.padding = 2, .dilation = 2, .groups = 3}, "direct"},
      Row{{2, 37, 30, 23}, 37, 3, {.padding = 1, .groups = 37}, "depthwise"},
      Row{{1, 16, 33, 33}, 16, 5, {.strides = 2, .padding = 2, .groups = 16}, "depthwise"});
  const int bits = GENERATE(256, 32);
  CAPTURE(row.input, row.filters, bits);
  Fn net;
  nn::Conv2D& conv = net.add("conv", nn::Conv2D(row.filters, row.kernel, row.options));
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm());
  net.body = [&](const Tensors& in) {
    const Tensor y = norm(conv(in[0])) * 0.5;
    return Tensors{in.size() == 1 ? y : leaky_relu(clip(in[1] + y, -1, 2), 0.1)};
  };
  const Tensor x = random::normal(row.input);
  randomize(net, x);
  const Tensors inputs{x, random::normal(net(x).shape())};
  const Strings kernels = without_copies(run_on_hpu(net, inputs, {{"max_vector_bits", bits}}));
  REQUIRE(kernels.size() == 1);
  CHECK_THAT(kernels[0], says(" convolution + BatchNorm + scale + add + clip + leaky relu"));
  // The choice depends on the vector width, and is pinned for one of them.
  if (bits == 256 && find_backend("hpu").summary().find("AVX") != std::string::npos) {
    CHECK_THAT(kernels[0], says(row.algorithm));
  }
  CHECK_THAT(without_copies(run_on_hpu(net, inputs, {{"winograd", false}}))[0], !says("Winograd"));
}

TEST_CASE("hpu keeps one layout across a network, and concatenates in place", "[hpu]") {
  Fn net;
  nn::Conv2D& stem = net.add("stem", nn::Conv2D(16, 1));
  nn::Conv2D& first = net.add("first", nn::Conv2D(8, 1, {.activation = "relu"}));
  nn::Conv2D& second = net.add("second", nn::Conv2D(5, 1));
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm());
  nn::Dense& dense = net.add("dense", nn::Dense(7, {.activation = "gelu"}));
  net.body = [&](const Tensors& x) {
    Tensor y = pooling(stem(x[0]), {2, 2}, {.stride = {2, 2}});
    y = concat({y, first(y)});
    y = concat({y, second(relu(norm(y)))});
    return Tensors{softmax(dense(global_pooling(y, "avg")))};
  };
  const Tensor x = random::normal({2, 3, 60, 60});
  randomize(net, x);
  CHECK(run_on_hpu(net, {x}) == Strings{"copy", "pipeline of direct convolution, then max pooling",
                                        "direct convolution + relu", "scaling by channel + relu",
                                        "direct convolution", "average pooling", "dense + gelu",
                                        "softmax"});
}

TEST_CASE("hpu fuses a chain of elementwise operators into one pass", "[hpu]") {
  Fn net([](const Tensors& in) { return Tensors{tanh(in[0] * in[1] + 0.5) / sigmoid(in[2])}; });
  const Strings kernels = run_on_hpu(
      net, {random::normal({70, 33, 50}), random::normal({33, 1}), random::normal({70, 33, 50})});
  CHECK(kernels == Strings{"elementwise multiply + shift + tanh + sigmoid + divide"});

  Fn long_chain([](const Tensor& x) {
    Tensor y = x;
    for (int i = 0; i < 200; ++i) y = tanh(y * 0.9) + x;
    return y;
  });
  CHECK(run_on_hpu(long_chain, {random::normal({1000})}).size() < 200);
}

TEST_CASE("hpu runs attention without moving its transposes", "[hpu]") {
  nn::HybridSequential net;
  net.add(nn::MultiHeadAttention(48, 3));
  net.add(nn::LayerNorm());
  const Tensor x = random::normal({2, 150, 48});
  randomize(net, x);
  const Strings kernels = run_on_hpu(net, {x});
  CHECK(std::ranges::count(kernels, "batched matrix product") == 2);
  CHECK(std::ranges::count(kernels, "copy") == 1);
}

TEST_CASE("hpu's functions are accurate over their whole range", "[hpu]") {
  Floats values{NAN, INFINITY, -INFINITY, 0, 1e-40F, 3e38F, -3e38F};
  for (int step = -3000; step < 200; ++step) {
    values.insert(values.end(), {std::exp(static_cast<float>(step) / 40),
                                 -std::exp(static_cast<float>(step) / 40)});
  }
  const Tensor x = vector_of(values);
  const std::string op = GENERATE("exp", "log", "tanh", "sigmoid", "sqrt", "relu", "gelu");
  Fn net([&](const Tensor& in) { return op == "gelu" ? gelu(in) : invoke(op, {in})[0]; });
  const std::vector<double> exact =
      cast(net(cast(x, DType::float64)), DType::float32).to_vector<double>();
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}, {{"max_vector_bits", GENERATE(512, 128, 32)}})
              .claimed_nodes() == 1);
  const Floats got = net(x).to_vector();
  for (std::size_t i = 0; i < got.size(); ++i) {
    // GELU's tail is exact in absolute terms only, as 1 + erf is.
    const double allowed = 1e-6 * std::abs(op == "gelu" ? values[i] : exact[i]) + 1e-37;
    const bool close = std::isfinite(exact[i]) && std::abs(got[i] - exact[i]) <= allowed;
    if (close || got[i] == exact[i] || (std::isnan(got[i]) && std::isnan(exact[i]))) continue;
    FAIL(op << "(" << values[i] << ") is " << got[i] << ", not " << exact[i]);
  }
}

TEST_CASE("hpu says why it declines, and falls back on shapes that it cannot take", "[hpu]") {
  Fn net([](const Tensors& in) { return Tensors{sin(fully_connected(exp(in[0]), in[1]))}; });
  const PartitionReport report = net.optimize_for({ones({2, 3}), ones({4, 3})}, {.backend = "hpu"});
  CHECK(report.claimed_nodes() == 2);
  CHECK_THAT(printed(report), says("(sin): hpu has no kernel"));
  CHECK(net({zeros({0, 3}), ones({4, 3})})[0].shape() == Shape{0, 4});
  CHECK_THAT(printed(net.optimize_for({ones({2, 3}, DType::float64), ones({4, 3}, DType::float64)},
                                      {.backend = "hpu", .clear = true})),
             says("not float64"));
  CHECK_ERROR(net.hybridize({.backend = "hpu"}, {{"winogard", false}}),
              says("did you mean 'winograd'"));
}

TEST_CASE("a batch of no rows costs hpu none of the later ones", "[hpu]") {
  const bool lazy = GENERATE(false, true);
  const Options strict{{"strict", true}};
  const OnDevice device(lazy ? "hpu" : "cpu", lazy ? strict : Options());
  nn::HybridSequential net;
  net.add(nn::Conv2D(2, 3, {.activation = "relu"}));
  net.add(nn::AvgPool2D(2));
  net.add(nn::Dense(1));
  net.initialize(init::One());
  if (!lazy) net.hybridize({.backend = "hpu"}, strict);
  for (const std::int64_t rows : {0, 3, 0}) {
    CAPTURE(lazy, rows);
    const Tensor x = ones({rows, 1, 4, 4});
    const std::int64_t fallbacks = metrics().cpu_fallbacks;
    // Each filter sums nine ones, and the dense layer adds the two averages.
    CHECK(net(x).to_vector() == Floats(rows, 18));
    if (rows > 0) CHECK(metrics().cpu_fallbacks == fallbacks);
    {
      const autograd::Record recording;
      net(x).backward();
    }
    const auto count = static_cast<float>(rows);
    CHECK(net.collect_params().at("0.weight").grad().to_vector() == Floats(18, count));
    CHECK(net.collect_params().at("2.weight").grad().to_vector() == Floats(2, 9 * count));
  }
}

TEST_CASE("an empty part of a concatenation keeps only that from hpu", "[hpu]") {
  Fn net([](const Tensors& in) { return Tensors{relu(concat({in[0], -in[1]}, 0))}; });
  const Tensors inputs{zeros({0}), vector_of({-2, 1})};
  const PartitionReport report = net.optimize_for(inputs, {.backend = "hpu"});
  REQUIRE(report.subgraphs.size() == 2);
  for (const auto& subgraph : report.subgraphs) CHECK(!subgraph.kernels.empty());
  CHECK(net(inputs)[0].to_vector() == Floats{2, 0});
}

TEST_CASE("hpu runs the gradients of random graphs", "[hpu]") {
  const int bits = GENERATE(512, 32);
  std::vector<testing::Case> cases = testing::operator_cases(bits, 8);
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    cases.push_back(testing::random_graph(seed + bits, 5));
  }
  for (const testing::Case& test : cases) {
    const auto gradients = [&](const HybridizeFlags& flags, const Options& options) {
      SymbolBlock net(test.graph, test.input_names, test.weights);
      net.hybridize(flags, options);
      Tensors variables;
      for (const Tensor& input : test.inputs) variables.emplace_back(input.detach()).attach_grad();
      const autograd::Record recording(false);
      const Tensors outputs = net(variables);
      for (const auto& [path, parameter] : net.collect_params()) {
        if (parameter->is_differentiable()) variables.push_back(parameter->data());
      }
      random::seed(1);
      autograd::BackwardOptions pass;
      for (const Tensor& output : outputs) {
        pass.head_grads.push_back(random::normal(output.shape()));
      }
      Tensors flat{
          ones({1})};  // So that a gradient which cancels to 0 is not judged by its rounding.
      for (const Tensor& gradient : autograd::grad(outputs, variables, pass)) {
        flat.push_back(reshape(gradient, {-1}));
      }
      return concat(flat, 0);
    };
    CAPTURE(test.name);
    CHECK(relative_error(gradients({.backend = "hpu"}, {{"max_vector_bits", bits}}),
                         gradients({.active = false}, {})) <= backend_tolerance);
  }
}

TEST_CASE("a CNN's whole backward pass runs on hpu's kernels", "[hpu]") {
  random::seed(1);
  nn::HybridSequential net;
  net.add(nn::Conv2D(24, 3, {.strides = 2, .padding = 1, .activation = "relu"}));
  net.add(nn::Conv2D(20, 3, {.padding = 1, .use_bias = false}));
  net.add(nn::BatchNorm());
  net.add(nn::MaxPool2D(3, {.strides = 2}));
  net.add(nn::Dense(10, {.activation = "tanh"}));
  net.add(nn::LayerNorm());
  net.initialize(init::Xavier());
  Tensor x = random::normal({8, 3, 48, 48});
  x.attach_grad();
  const Tensor head = random::normal({8, 10});
  const auto gradients = [&](const HybridizeFlags& flags) {
    net.hybridize(flags);
    const autograd::Record recording;
    const Tensor y = net(x);
    const Metrics before = metrics();
    autograd::backward({y}, {.head_grads = {head}});
    CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);
    CHECK(net.plan().backward_segments <=
          2);  // One for each subgraph; unclaimed, there are dozens.
    return Tensors{x.grad(), net.collect_params().at("0.weight").grad(),
                   net.collect_params().at("1.weight").grad(),
                   net.collect_params().at("0.bias").grad()};
  };
  const Tensors on_hpu = gradients({.backend = "hpu"});
  net.hybridize({.active = false});
  const autograd::Record recording;
  autograd::backward({net(x)}, {.head_grads = {head}});
  CHECK(relative_error(on_hpu[0], x.grad()) <= backend_tolerance);
  for (const auto& [index, path] : {std::pair(1, "0.weight"), {2, "1.weight"}, {3, "0.bias"}}) {
    CHECK(relative_error(on_hpu[index], net.collect_params().at(path).grad()) <= backend_tolerance);
  }
}

TEST_CASE("hpu packs weights that are computed from parameters", "[hpu]") {
  Fn net;
  Parameter& weight = net.param("weight", {5, 4});
  net.body = [&](const Tensors& x) {
    return Tensors{fully_connected(x[0], transpose(weight.data()) * 2.0)};
  };
  net.initialize();
  CHECK(run_on_hpu(net, {random::normal({3, 5})}) == Strings{"dense"});
  weight.set_data(ones({5, 4}));
  CHECK(net(ones({3, 5})).to_vector() == Floats(12, 10));
}

TEST_CASE("hpu packs weights that depend on the data in each launch", "[hpu]") {
  Fn net([](const Tensors& in) {
    const Tensor y =
        convolution(in[0], tanh(transpose(in[1], {1, 0, 2, 3})), in[2], {.pad = {1, 1}});
    return Tensors{relu(batch_norm(y, in[2], in[2], in[2], exp(in[2])))};
  });
  for (int call = 0; call < 2; ++call) {
    const Strings kernels = run_on_hpu(net, {random::normal({1, 20, 12, 12}),
                                             random::normal({20, 24, 3, 3}), random::normal({24})});
    CHECK(std::ranges::count(kernels, "packing of weights") > 0);
  }
}

TEST_CASE("hpu's 3x3 windows are right at every edge", "[hpu]") {
  const int bits = GENERATE(512, 128, 32);
  const int stride = GENERATE(1, 2);
  for (const Shape& image : {Shape{1, 1}, Shape{2, 3}, Shape{3, 4}, Shape{4, 71}}) {
    for (int pad = image[0] < 3 ? 1 : 0; pad < 2; ++pad) {
      const Tensor filters = random::normal({19, 1, 3, 3});
      const Tensor bias = random::normal({19});
      const Shape strides{stride, stride};
      const Shape pads{pad, pad};
      const ConvolutionOptions depthwise{.stride = strides, .pad = pads, .groups = 19};
      Fn net([&](const Tensor& x) {
        return concat(
            {flatten(leaky_relu(convolution(x, filters, bias, depthwise))),
             flatten(convolution(x, filters, {}, depthwise)),
             flatten(pooling(x, {3, 3}, {.stride = strides, .pad = pads})),
             flatten(clip(pooling(x, {3, 3}, {.stride = strides, .pad = pads, .ceil_mode = true}),
                          -9, 9))});
      });
      CAPTURE(bits, stride, image, pad);
      run_on_hpu(net, {random::normal({2, 19, image[0], image[1]})}, {{"max_vector_bits", bits}});
    }
  }
}

TEST_CASE("hpu runs chains of large images a few lines at a time", "[hpu]") {
  const int stride = GENERATE(1, 2);
  nn::HybridSequential net;
  net.add(nn::Conv2D(40, 3, {.strides = {stride, stride}, .activation = "relu"}));
  net.add(nn::Conv2D(40, 5, {.padding = {2, 2}, .groups = 40}));
  net.add(nn::MaxPool2D(3, {.strides = {stride, stride}, .ceil_mode = true}));
  net.add(nn::BatchNorm());
  net.add(nn::Conv2D(12, 1));
  const Tensor x = random::normal({GENERATE(1, 2, 3), 3, 90 * stride + 1, 70 * stride});
  randomize(net, x);
  CHECK_THAT(
      without_copies(run_on_hpu(net, {x}))[0],
      says("pipeline of direct convolution + relu, then depthwise convolution, then max pooling"));
}

TEST_CASE("hpu averages before a 1x1 convolution, where the two commute", "[hpu]") {
  const int pad = GENERATE(0, 1);
  nn::HybridSequential net;
  net.add(nn::Conv2D(10, 1));
  net.add(nn::AvgPool2D(2, {.padding = {pad, pad}}));
  net.add(nn::Activation("relu"));
  const Tensor x = random::normal({2, 7, 9, 8});
  randomize(net, x);
  CHECK(without_copies(run_on_hpu(net, {x})) ==
        (pad == 0 ? Strings{"average pooling", "direct convolution + relu"}
                  : Strings{"direct convolution", "average pooling + relu"}));
}

TEST_CASE("hpu scatters a transposed convolution that enlarges a batch", "[hpu]") {
  const int bits = GENERATE(512, 128, 32);
  const Tensor filters = random::normal({17, 5, 3, 4});
  const Tensor bias = GENERATE(false, true) ? random::normal({5}) : Tensor();
  const ConvolutionOptions options = GENERATE(ConvolutionOptions{.dilate = {2, 1}},
                                              ConvolutionOptions{.stride = {2, 3}, .pad = {1, 2}});
  Fn net([&](const Tensor& x) { return deconvolution(x, filters, bias, options); });
  CHECK(without_copies(
            run_on_hpu(net, {random::normal({5, 17, 6, 11})}, {{"max_vector_bits", bits}})) ==
        Strings{"transposed convolution by patches"});
}

TEST_CASE("pack_ahead=false keeps no copy of the weights", "[hpu]") {
  nn::HybridSequential net;
  for (int layer = 0; layer < 3; ++layer) net.add(nn::Dense(256));
  const Tensor x = random::normal({2, 256});
  randomize(net, x);
  const std::size_t before = memory_stats().live_bytes;
  CHECK(std::ranges::count(run_on_hpu(net, {x}, {{"pack_ahead", false}}), "packing of weights") >=
        3);
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("tune measures each convolution once, and keeps its choice", "[hpu]") {
  const TempFolder folder;
  const Environment cache("PARTON_RECIPE_CACHE", (folder / "").string());
  nn::Conv2D net(17, 3, {.padding = {1, 1}});
  const Tensor x = random::normal({1, 18, 9, 9});
  randomize(net, x);
  const Tensor expected = net(x);
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}, {{"tune", true}}).claimed_nodes() == 1);
  CHECK_CLOSE(net(x), expected);
  CHECK(std::ranges::count_if(folder.files(), [&](const std::string& file) {
          return read_file(folder / file).find("hpu convolution") != std::string::npos;
        }) == 1);
}

TEST_CASE("hpu trains through BatchNorm and large filters, with images saved in place", "[hpu]") {
  const Tensor x = random::normal({6, 40, 13, 12}) + 3;
  const Tensor head = random::normal({6, 150, 7, 6});
  const auto step = [&](const HybridizeFlags& flags) {
    random::seed(1);
    nn::HybridSequential net;
    net.add(nn::Conv2D(37, 3, {.padding = {1, 1}, .use_bias = false}));
    net.add(nn::BatchNorm());
    net.add(nn::Activation("tanh"));
    net.add(nn::Conv2D(150, 3, {.strides = {2, 2}, .padding = {1, 1}}));
    randomize(net, x);
    net.hybridize(flags);
    const profiler::Report report = profiler::profile(
        [&] {
          const autograd::Record recording;
          autograd::backward({net(x)}, {.head_grads = {head}});
        },
        {.warmup = 0, .runs = 1});
    for (const profiler::Row& row : report.rows) {
      if (row.op == "BatchNorm" || row.op == "_filter_gradient")
        CHECK(row.backend == (flags.active ? "hpu" : "cpu"));
      CHECK(row.op != "transpose");
    }
    Tensors results;
    for (const auto& [path, parameter] : net.collect_params()) {
      results.push_back(parameter->is_differentiable() ? parameter->grad() : parameter->data());
    }
    return results;
  };
  const Tensors expected = step({.active = false});
  const Tensors actual = step({.backend = "hpu"});
  for (std::size_t i = 0; i < actual.size(); ++i)
    CHECK(relative_error(actual[i], expected[i]) <= backend_tolerance);
}

Tensor spelled_layer_norm(const Tensors& in, int form) {
  const Tensor& x = in[0];
  const int axis = form == 3 ? 1 : -1;
  const Tensor average = mean(x, {axis}, true);
  const Tensor centered = x - average;
  const Tensor squares = form == 0   ? square(centered)
                         : form == 1 ? centered * centered
                                     : pow(x - average, 2);
  const Tensor variance = mean(squares, {axis}, true) + 1e-3;
  const Tensor y = form == 1 ? rsqrt(variance) * centered : centered / sqrt(variance);
  return form == 3 ? y : in[1] * y + in[2];
}

TEST_CASE("allow_op_override fuses LayerNorm and its spelled-out pattern", "[hpu]") {
  const Tensors inputs{random::normal({3, 5, 40}) + 2, random::normal({40}), random::normal({40})};
  const int form = GENERATE(0, 1, 2, 3);
  Fn spelled([&](const Tensors& in) { return Tensors{spelled_layer_norm(in, form)}; });
  CHECK(without_copies(run_on_hpu(spelled, inputs)) == Strings{"fused LayerNorm"});
  CHECK(std::ranges::count(run_on_hpu(spelled, inputs, {{"allow_op_override", false}}),
                           "fused LayerNorm") == 0);

  Fn stock([](const Tensors& in) { return Tensors{layer_norm(in[0], in[1], in[2])}; });
  CHECK(run_on_hpu(stock, inputs) == Strings{"fused LayerNorm"});
  CHECK_THAT(printed(stock.optimize_for(inputs, {.backend = "hpu", .clear = true},
                                        {{"allow_op_override", false}})),
             says("allow_op_override is false, so the stock kernel runs it"));
}

TEST_CASE("what only resembles a LayerNorm is left as it is", "[hpu]") {
  const int flaw = GENERATE(0, 1, 2);
  Fn net([&](const Tensors& in) {
    const Tensor centered = in[0] - mean(in[flaw == 0 ? 1 : 0], {1}, true);
    const Tensor y = centered / sqrt(mean(square(centered), {flaw == 1 ? 0 : 1}, true) + 1e-3);
    return flaw == 2 ? Tensors{y, centered} : Tensors{y};
  });
  const Strings kernels = run_on_hpu(net, {random::normal({6, 6}), random::normal({6, 6})});
  CHECK(std::ranges::count(kernels, "fused LayerNorm") == 0);
}

Tensor in_bfloat16(const Tensor& x) { return cast(cast(x, DType::bfloat16), DType::float32); }

TEST_CASE("bf16 rounds what is multiplied, and sums in float32", "[hpu]") {
  const int bits = GENERATE(512, 256, 128, 32);
  const Tensor x = random::normal({2, 19, 9, 9});
  const Tensor filters = random::normal({21, 19, 3, 3});
  const Tensor dense = random::normal({37, 19 * 81});
  const Tensor bias = random::normal({37});
  const auto forward = [&](const Tensor& in, const auto& round) {
    const Tensor rows = round(reshape(in, {2, 19, 81}));
    return Tensors{convolution(round(in), round(filters), {}, {.pad = {1, 1}}),
                   fully_connected(round(in), round(dense), bias),
                   batch_dot(rows, rows, {.transpose_b = true}), softmax(in)};
  };
  Fn net([&](const Tensors& in) { return forward(in[0], std::identity()); });
  const Tensors exact = net(Tensors{x});
  const PartitionReport report = net.optimize_for(
      x, {.backend = "hpu"}, {{"bf16", true}, {"strict", true}, {"max_vector_bits", bits}});
  CHECK_THAT(printed(report), says("convolution in bfloat16") && says("dense in bfloat16"));
  const Tensors expected = forward(x, in_bfloat16);
  const Tensors actual = net(Tensors{x});
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CHECK_CLOSE(actual[i], expected[i]);
    CHECK((relative_error(actual[i], exact[i]) > 1e-4) == (i < 3));
  }
}

TEST_CASE("bf16 keeps packed weights in 16 bits, and parameters in 32", "[hpu]") {
  const auto packed_bytes = [](bool bf16) {
    nn::Dense net(512);
    randomize(net, ones({1, 512}));
    const std::size_t before = memory_stats().live_bytes;
    REQUIRE(
        net.optimize_for(ones({1, 512}), {.backend = "hpu"}, {{"bf16", bf16}}).claimed_nodes() ==
        1);
    net(ones({1, 512}));
    CHECK(net.collect_params().at("weight").dtype() == DType::float32);
    return memory_stats().live_bytes - before;
  };
  CHECK(packed_bytes(false) - packed_bytes(true) == std::size_t{512} * 512 * 2);
}

TEST_CASE("the bf16 policy can be replaced", "[hpu]") {
  const Tensor x = random::normal({4, 30});
  const Tensor weight = random::normal({8, 30});
  Fn net([&](const Tensor& in) { return relu(fully_connected(in, weight)); });
  const Tensor exact = net(x);
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}, {{"bf16", true}, {"bf16_policy", "relu, dot"}})
              .claimed_nodes() == 2);
  const Tensor rounded = net(x);
  CHECK_SAME(rounded, in_bfloat16(rounded));
  CHECK(max(abs(rounded - exact) - exact / 255).item() <= 1e-5);
  CHECK_ERROR(net.optimize_for(x, {.backend = "hpu"}, {{"bf16_policy", "Convolushun"}}),
              says("bf16_policy: 'Convolushun' is not an operator"));
}

}  // namespace
}  // namespace parton::test
