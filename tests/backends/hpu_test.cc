// What hpu claims for inference, and the kernels that it chooses.
#include <cmath>

#include "backends/on_hpu.h"

namespace parton::test {
namespace {

TEST_CASE("hpu passes the backend check on every instruction set", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(from_range(every_vector_width));
  const testing::CheckReport report = testing::check_backend(
      "hpu", {.backend_options = {{"max_vector_bits", bits}, {"verify", true}},
              .seed = static_cast<std::uint64_t>(bits),
              .operator_variants = 4,
              .graphs = 40});
  INFO(report);
  CHECK(report.passed());
  CHECK(report.total.claimed > 0.85 * report.total.nodes);
}

TEST_CASE("hpu predicts as the default kernels do on many more graphs", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(from_range(every_vector_width));
  std::vector<testing::Case> cases = testing::operator_cases(bits, 20);
  for (std::uint64_t seed = 0; seed < 400; ++seed)
    cases.push_back(testing::random_graph(bits * 1000000ULL + seed));
  for (const testing::Case& test : cases) {
    CAPTURE(test.name, bits);
    SymbolBlock net(test.graph, test.input_names, test.weights);
    const Tensors expected = net(test.inputs);
    const Options options{{"max_vector_bits", bits}, {"strict", true}, {"verify", true}};
    REQUIRE(net.optimize_for(test.inputs, {.backend = "hpu"}, options).claimed_nodes() > 0);
    const Tensors actual = net(test.inputs);
    for (std::size_t i = 0; i < actual.size(); ++i)
      CHECK(relative_error(actual[i], expected[i]) <= backend_tolerance);
  }
}

TEST_CASE("hpu chooses a convolution algorithm by shape, and fuses what follows", "[hpu]") {
  NEEDS_BACKEND("hpu");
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
      Row{{1, 3, 45, 45}, 21, 7, {.strides = 2, .padding = 3}, "Winograd F(1x5)"},
      Row{{1, 3, 45, 45}, 21, 3, {.strides = 2, .padding = 1}, "direct"},
      Row{{3, 300, 5, 5}, 500, 1, {}, "direct"},
      Row{{1, 24, 20, 20}, 36, 3, {.padding = 2, .dilation = 2, .groups = 3}, "direct"},
      Row{{2, 37, 30, 23}, 37, 3, {.padding = 1, .groups = 37}, "depthwise"},
      Row{{1, 16, 33, 33}, 16, 5, {.strides = 2, .padding = 2, .groups = 16}, "depthwise"});
  const int bits = GENERATE(512, 256, 32);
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
  const Strings kernels =
      without_copies(without_pipelines(run_on_hpu(net, inputs, {{"max_vector_bits", bits}})));
  REQUIRE(kernels.size() == 1);
  CHECK_THAT(kernels[0], says(" convolution + BatchNorm + scale + add + clip + leaky relu"));
  // The choice depends on the vector width, and is pinned for one of them.
  if (bits == 256 && find_backend("hpu").summary().find("AVX") != std::string::npos) {
    CHECK_THAT(kernels[0], says(row.algorithm));
  }
  CHECK_THAT(without_copies(run_on_hpu(net, inputs, {{"winograd", false}}))[0], !says("Winograd"));
}

TEST_CASE("hpu keeps one layout across a network, and concatenates in place", "[hpu]") {
  NEEDS_BACKEND("hpu");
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
  CHECK(without_pipelines(run_on_hpu(net, {x})) ==
        Strings{"copy", "direct convolution", "max pooling", "direct convolution + relu",
                "scaling by channel + relu", "direct convolution", "average pooling",
                "dense + gelu", "softmax"});
}

TEST_CASE("hpu fuses a chain of elementwise operators into one pass", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) {
    const Tensor numerator = tanh(in[0] * in[1] + 0.5);
    return Tensors{numerator / sigmoid(in[2])};
  });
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
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net;
  net.add(nn::MultiHeadAttention(48, 3));
  net.add(nn::LayerNorm());
  const Tensor x = random::normal({2, 150, 48});
  randomize(net, x);
  const Strings kernels = run_on_hpu(net, {x});
  CHECK(std::ranges::count(kernels, "fused attention") == 1);
  CHECK(std::ranges::count(kernels, "copy") == 0);
}

TEST_CASE("hpu multiplies batches of matrices without moving their transposes", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensor& x) {
    const Tensor heads = transpose(x, {1, 0, 2});
    return batch_dot(relu(batch_dot(heads, heads, {.transpose_b = true})), heads);
  });
  const Strings kernels = run_on_hpu(net, {random::normal({150, 3, 16})});
  CHECK(std::ranges::count(kernels, "batched matrix product") == 2);
  CHECK(std::ranges::count(kernels, "copy") == 0);
}

TEST_CASE("hpu's functions are accurate over their whole range", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Floats values{NAN, INFINITY, -INFINITY, 0, 1e-40F, 3e38F, -3e38F};
  for (int step = -3000; step < 200; ++step) {
    values.insert(values.end(), {std::exp(static_cast<float>(step) / 40),
                                 -std::exp(static_cast<float>(step) / 40)});
  }
  const Tensor x = vector_of(values);
  const std::string op = GENERATE("exp", "log", "tanh", "sigmoid", "sqrt", "relu", "gelu", "erf");
  Fn net([&](const Tensor& in) { return op == "gelu" ? gelu(in) : invoke(op, {in})[0]; });
  const std::vector<double> exact =
      cast(net(cast(x, DType::float64)), DType::float32).to_vector<double>();
  REQUIRE(
      net.optimize_for(x, {.backend = "hpu"},
                       {{"max_vector_bits", GENERATE(512, 128, 32)}, {"flush_subnormals", false}})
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

TEST_CASE("hpu finds GELU where it is spelled with erf", "[hpu]") {
  NEEDS_BACKEND("hpu");
  using In = const Tensor&;
  const auto step = [](In x) { return invoke("erf", {x / std::sqrt(2.0)})[0] + 1; };
  const std::vector<std::function<Tensor(In)>> spellings{[&](In x) { return x * step(x) * 0.5; },
                                                         [&](In x) { return x * 0.5 * step(x); },
                                                         [&](In x) { return step(x) * 0.5 * x; }};
  const Tensor x = random::normal({500}) * 3;
  for (const auto& spelling : spellings) {
    Fn net(spelling);
    CHECK(run_on_hpu(net, {x}) == Strings{"elementwise gelu"});
  }
  const std::vector<std::function<Tensor(In)>> others{
      [&](In x) { return x * step(x) * 0.25; }, [&](In x) { return x * 0.5 * step(x) * 0.5; },
      [&](In x) { return x * step(x * 1.001) * 0.5; }, [&](In x) { return x * step(x); }};
  for (const auto& other : others) {
    Fn net(other);
    CHECK_THAT(run_on_hpu(net, {x}).at(0), !says("elementwise gelu") || says("scale"));
  }
}

TEST_CASE("hpu says why it declines", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) { return invoke("gammaln", {fully_connected(exp(in[0]), in[1])}); });
  const PartitionReport report = net.optimize_for({ones({2, 3}), ones({4, 3})}, {.backend = "hpu"});
  CHECK(report.claimed_nodes() == 2);
  CHECK_THAT(printed(report), says("(gammaln)") && says("it has no lowering"));
  CHECK(net({zeros({0, 3}), ones({4, 3})})[0].shape() == Shape{0, 4});
  CHECK_THAT(printed(net.optimize_for({ones({2, 3}, DType::float64), ones({4, 3}, DType::float64)},
                                      {.backend = "hpu", .clear = true})),
             says("not float64"));
  CHECK_ERROR(net.hybridize({.backend = "hpu"}, {{"winogard", false}}),
              says("did you mean 'winograd'"));
}

TEST_CASE("a batch of no rows costs hpu none of the later ones", "[hpu]") {
  NEEDS_BACKEND("hpu");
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
    CHECK(metrics().cpu_fallbacks == fallbacks);
    {
      const autograd::Record recording;
      net(x).backward();
    }
    const auto count = static_cast<float>(rows);
    CHECK(net.collect_params().at("0.weight").grad().to_vector() == Floats(18, count));
    CHECK(net.collect_params().at("2.weight").grad().to_vector() == Floats(2, 9 * count));
  }
}

TEST_CASE("an empty part of a concatenation keeps nothing from hpu", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) { return Tensors{relu(concat({in[0], -in[1]}, 0))}; });
  const Tensors inputs{zeros({0}), vector_of({-2, 1})};
  const PartitionReport report = net.optimize_for(inputs, {.backend = "hpu"});
  REQUIRE(report.subgraphs.size() == 1);
  CHECK(report.left_out.empty());
  CHECK(report.subgraphs[0].kernels == Strings{"elementwise negative + relu"});
  CHECK(net(inputs)[0].to_vector() == Floats{2, 0});
}

TEST_CASE("hpu packs weights that are computed from parameters", "[hpu]") {
  NEEDS_BACKEND("hpu");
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

TEST_CASE("a matrix and its first rows are packed each by itself", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) {
    const auto layer = [&](const Tensor& weights) {
      return fully_connected(in[0], cast(weights, DType::float32));
    };
    return Tensors{concat({layer(slice_axis(in[1], 0, 0, 5)), layer(in[1])}, 1)};
  });
  const DType stored = GENERATE(DType::float16, DType::bfloat16);
  const Strings kernels =
      run_on_hpu(net, {random::normal({3, 16}), cast(random::normal({40, 16}), stored)});
  CHECK(std::ranges::count(kernels, "packing of weights") == 2);
}

TEST_CASE("hpu packs weights that depend on the data in each launch", "[hpu]") {
  NEEDS_BACKEND("hpu");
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
  NEEDS_BACKEND("hpu");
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

TEST_CASE("hpu is right for every number of channels that is left of a vector", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(512, 256, 128);
  for (std::int64_t channels = 16; channels < 32; ++channels) {
    CAPTURE(bits, channels);
    Fn net;
    nn::Conv2D& wide = net.add("wide", nn::Conv2D(channels, 3, {.padding = 1}));
    nn::Conv2D& each = net.add("each", nn::Conv2D(channels, 3, {.padding = 1, .groups = channels}));
    nn::Conv2D& point = net.add("point", nn::Conv2D(channels, 1));
    net.body = [&](const Tensors& in) {
      const Tensor y = leaky_relu(clip(point(each(tanh(wide(in[0])))) + in[0], -1, 2), 0.1);
      return Tensors{concat({flatten(y), flatten(softmax(pooling(y, {2, 2}), 1))})};
    };
    const Tensor x = random::normal({1, channels, 13, 15});
    randomize(net, x);
    run_on_hpu(net, {x}, {{"max_vector_bits", bits}});
  }
}

TEST_CASE("hpu runs chains of large images a few lines at a time", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int stride = GENERATE(1, 2);
  nn::HybridSequential net;
  net.add(nn::Conv2D(40, 3, {.strides = {stride, stride}, .activation = "relu"}));
  net.add(nn::Conv2D(40, 5, {.padding = {2, 2}, .groups = 40}));
  net.add(nn::MaxPool2D(3, {.strides = {stride, stride}, .ceil_mode = true}));
  net.add(nn::BatchNorm());
  net.add(nn::Conv2D(12, 1));
  const Tensor x = random::normal({GENERATE(1, 2, 3), 3, 90 * stride + 1, 70 * stride});
  randomize(net, x);
  CHECK_THAT(without_copies(run_on_hpu(net, {x}))[0],
             says("direct convolution + relu, then depthwise convolution, then max pooling"));
}

TEST_CASE("hpu averages before a 1x1 convolution, where the two commute", "[hpu]") {
  NEEDS_BACKEND("hpu");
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
  NEEDS_BACKEND("hpu");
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

TEST_CASE("only the pixels that strided 1x1 convolutions read are computed", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Tensor wide = random::normal({32, 32, 3, 3}) / 16;
  const Tensor narrow = random::normal({32, 32, 1, 1}) / 4;
  const Tensor bias = random::normal({32});
  // With a reader that needs other pixels, the first layer keeps Winograd's method.
  const std::int64_t other_stride = GENERATE(2, 3, 1);
  Fn net([&](const Tensors& in) {
    const Tensor y = relu(convolution(in[0], wide, bias, {.pad = {1, 1}}));
    const Tensor sum = relu(convolution(y, narrow, bias) + in[0]);
    return Tensors{convolution(sum, narrow, {}, {.stride = {2, 2}}),
                   convolution(sum, narrow, bias, {.stride = {other_stride, 2}})};
  });
  const Strings kernels = without_copies(run_on_hpu(net, {random::normal({2, 32, 17, 16})}));
  CHECK(kernels.at(0).starts_with("Winograd") == (other_stride != 2));
  CHECK(kernels.at(1) == "direct convolution + add + relu");
}

}  // namespace
}  // namespace parton::test
