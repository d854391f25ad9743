// Backward graphs on hpu.
#include "backends/on_hpu.h"

namespace parton::test {
namespace {

// Of the inputs, and then of the parameters.
Tensors gradients_of(const testing::Case& test, DType dtype, const HybridizeFlags& flags,
                     const Options& options = {}) {
  SymbolBlock net(test.graph, test.input_names, test.weights);
  net.cast(dtype);
  net.hybridize(flags, options);
  Tensors variables;
  for (const Tensor& input : test.inputs) variables.emplace_back(cast(input, dtype)).attach_grad();
  const autograd::Record recording(false);
  const Tensors outputs = net(variables);
  for (const auto& [path, parameter] : net.collect_params()) {
    if (parameter->is_differentiable()) variables.push_back(parameter->data());
  }
  random::seed(1);
  autograd::BackwardOptions pass;
  for (const Tensor& y : outputs) pass.head_grads.push_back(cast(random::normal(y.shape()), dtype));
  return autograd::grad(outputs, variables, pass);
}

TEST_CASE("hpu runs the gradients of random graphs", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(512, 32);
  std::vector<testing::Case> cases = testing::operator_cases(bits, 8);
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    cases.push_back(testing::random_graph(seed + bits, 5));
  }
  int claimed = 0;
  for (const testing::Case& test : cases) {
    CAPTURE(test.name);
    const Tensors exact = gradients_of(test, DType::float64, {.active = false});
    const Tensors plain = gradients_of(test, DType::float32, {.active = false});
    Tensors actual;
    const profiler::Report report = profiler::profile(
        [&] {
          actual = gradients_of(test, DType::float32, {.backend = "hpu", .static_alloc = true},
                                {{"max_vector_bits", bits}});
        },
        {.warmup = 0, .runs = 1});
    for (const profiler::Row& row : report.rows) {
      if (!row.backward) continue;
      CAPTURE(row.op);
      if (row.backend == "hpu") ++claimed;
      CHECK(row.backend == "hpu");
    }
    for (std::size_t i = 0; i < exact.size(); ++i) {
      CAPTURE(i);
      // A gradient that cancels to 0 is all rounding, on the default kernels too.
      const auto rounding = max(abs(cast(plain[i], DType::float64) - exact[i])).item<double>();
      check_elements(actual[i], exact[i], 0,
                     backend_tolerance * max(abs(exact[i])).item<double>() + 16 * rounding);
    }
  }
  CHECK(claimed > std::ssize(cases));
}

TEST_CASE("a CNN's whole backward pass runs on hpu's kernels", "[hpu]") {
  NEEDS_BACKEND("hpu");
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

TEST_CASE("hpu trains through BatchNorm and large filters, with images saved in place", "[hpu]") {
  NEEDS_BACKEND("hpu");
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

TEST_CASE("a recurrent layer's backward pass neither repeats nor adds up its steps", "[hpu]") {
  NEEDS_BACKEND("hpu");
  constexpr std::int64_t steps = 11;
  const bool is_lstm = GENERATE(true, false);
  const Tensor x = random::normal({steps, GENERATE(1, 5), 24});
  const nn::RecurrentOptions options{
      .num_layers = 2, .dropout = GENERATE(0.0, 0.3), .bidirectional = is_lstm};
  nn::HybridSequential net;
  is_lstm ? void(net.add(nn::LSTM(32, options))) : void(net.add(nn::GRU(32, options)));
  net.initialize(init::Xavier());
  net(x);
  const auto gradients = [&] {
    random::seed(1);
    Tensor input = x.detach();
    input.attach_grad();
    const autograd::Record recording;
    tanh(net(input)).backward();
    Tensors all{input.grad()};
    for (const auto& [path, parameter] : net.collect_params()) all.push_back(parameter->grad());
    return all;
  };
  const Tensors expected = gradients();
  net.hybridize({.backend = "hpu", .static_alloc = true}, {{"strict", true}});
  Tensors actual;
  const profiler::Report report =
      profiler::profile([&] { actual = gradients(); }, {.warmup = 0, .runs = 1});
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK_CLOSE(actual[i], expected[i]);

  const auto backward_kernels = [&](const std::string& start) {
    return std::ranges::count_if(report.rows, [&](const profiler::Row& row) {
      return row.backward && row.backend == "hpu" && row.algorithm.starts_with(start);
    });
  };
  const int passes = is_lstm ? 4 : 2;
  // The state's gradient at each step and the input's, and then those of the two matrices.
  CHECK(backward_kernels("dense") <= passes * (steps + 1));
  CHECK(backward_kernels("batched matrix product") == 2 * passes);
  for (const profiler::Row& row : report.rows) CHECK_THAT(row.op, !says("core."));
}

TEST_CASE("losses need no float64, which hpu and most devices decline", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const OnDevice device("hpu", {{"strict", true}});
  const auto values_of = [](Block&& loss, Tensors inputs) {
    inputs[0].attach_grad();
    const autograd::Record recording;
    const Tensor losses = loss(inputs)[0];
    losses.backward();
    CHECK(std::isfinite(sum(inputs[0].grad()).item()));
    return losses;
  };
  const Tensor labels = Tensor::from(std::vector<std::int32_t>{1, -100}, {2});
  CHECK_CLOSE(values_of(loss::SoftmaxCrossEntropy({.ignore_index = -100}), {zeros({2, 4}), labels}),
              vector_of({std::log(4.0F), 0}));

  // The squares of the first pair overflow float32, and the last pair has no direction.
  const Tensor sizes = Tensor::from(Floats{1e30F, 1e-11F, 0}, {3, 1});
  const Tensors pairs{sizes * vector_of({3, 4}), sizes * vector_of({4, 3}), ones({3})};
  CHECK_CLOSE(values_of(loss::CosineEmbedding(), pairs), vector_of({0.04F, 0.04F, 1}));
}

}  // namespace
}  // namespace parton::test
