#include <latch>
#include <thread>

#include "support/support.h"

namespace parton::test {
namespace {

constexpr bool on = true;
const HybridizeFlags both_static{.static_alloc = on, .static_shape = on};

nn::HybridSequential small_cnn() {
  nn::HybridSequential net;
  net.add(nn::Conv2D(16, 3, {.padding = 1, .activation = "relu"}));
  net.add(nn::Conv2D(16, 3));
  net.add(nn::BatchNorm());
  net.add(nn::GlobalAvgPool2D());
  net.add(nn::Dense(3));
  net.initialize(init::Xavier());
  return net;
}

Strings real_backends() { return skips_without("hpu") ? Strings{""} : Strings{"", "hpu"}; }

TEST_CASE("no flag changes a result", "[runtime]") {
  const ThreadCount threads(3);
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const testing::Case test = testing::random_graph(seed, 25);
    SymbolBlock net(test.graph, test.input_names, test.weights);
    net.hybridize({.active = false});
    const Tensors eager = net(test.inputs);
    for (const HybridizeFlags& flags : {HybridizeFlags(),
                                        both_static,
                                        {.static_alloc = on, .forward_bulk_size = 0},
                                        {.forward_bulk_size = 3}}) {
      net.hybridize(flags);
      net(test.inputs);
      const Tensors outputs = net(test.inputs);
      CAPTURE(seed);
      for (std::size_t i = 0; i < eager.size(); ++i) CHECK_SAME(outputs[i], eager[i]);
    }
  }
}

TEST_CASE("with the static flags a call allocates nothing but its outputs", "[runtime]") {
  nn::HybridSequential net = small_cnn();
  const Tensor x = random::normal({2, 3, 12, 12});
  const auto allocations_per_call = [&](HybridizeFlags flags, const std::string& backend) {
    flags.backend = backend;
    net.hybridize(flags);
    net(x);
    const std::int64_t before = memory_stats().allocations;
    for (int call = 0; call < 10; ++call) net(x);
    return (memory_stats().allocations - before) / 10.0;
  };
  for (const std::string& backend : real_backends()) {
    CHECK(allocations_per_call(both_static, backend) == 1);
    CHECK(net.plan().prebound);
    CHECK(allocations_per_call({.static_alloc = on}, backend) == 1);
    CHECK(!net.plan().prebound);
    CHECK(allocations_per_call({}, backend) == 2);
  }
}

TEST_CASE("the arena reuses memory", "[runtime]") {
  Fn net([](const Tensor& x) {
    Tensor y = x;
    for (int i = 0; i < 30; ++i) y = reshape(y + 1.0, {-1});
    return y;
  });
  net.hybridize(both_static);
  CHECK(net(zeros({1024})).to_vector() == Floats(1024, 30));
  CHECK(net.plan().arena_bytes == std::size_t{2} * 4096);
  CHECK(net.plan().forward_segments == 2);
}

TEST_CASE("results belong to the caller, whatever shapes and modes follow", "[runtime]") {
  nn::HybridSequential net = small_cnn();
  const Tensor a = random::normal({1, 3, 6, 6});
  const Tensor b = random::normal({4, 3, 9, 9});
  const Tensors eager{net(a), net(b)};
  net.hybridize(both_static);
  const Tensors kept{net(a), net(b), net(a), net(a * 2.0)};
  {
    const autograd::TrainMode training;
    net(b);
  }
  CHECK_SAME(kept[0], eager[0]);
  CHECK_SAME(kept[1], eager[1]);
  CHECK_SAME(kept[2], eager[0]);
  const Tensor after_training = net(a);
  net.hybridize({.active = false});
  CHECK_SAME(after_training, net(a));
  CHECK(relative_error(after_training, eager[0]) > 0);
}

TEST_CASE("small independent segments run side by side", "[runtime][threads]") {
  Fn net([](const Tensor& x) {
    const Tensor y = exp(x);
    return tanh(sin(y)) + sigmoid(cos(y)) + abs(erf(y));
  });
  const Tensor x = random::normal({4000});
  const Tensor eager = net(x);
  net.hybridize(both_static);
  for (const int threads : {1, 3}) {
    const ThreadCount limit(threads);
    for (int call = 0; call < 20; ++call) CHECK_SAME(net(x), eager);
    CHECK(net.plan().concurrent_segments == (threads == 1 ? 0 : 3));
  }
}

TEST_CASE("10,000 lengths leave the caches bounded, with evictions counted", "[runtime]") {
  const bool reads_shape = GENERATE(false, true);
  Fn net([&](const Tensor& x) { return sum(reads_shape ? reshape(x, x.shape()) : x); });
  RecipeCounts counts;
  net.hybridize({.backend = backend_of({.compile = interpreting(counts)}), .static_alloc = on});
  const Metrics before = metrics();
  const std::size_t memory_before = memory_stats().live_bytes;
  int wrong = 0;
  for (int length = 1; length <= 10'000; ++length) {
    wrong += net(ones({length})).item<int>() == length ? 0 : 1;
  }
  CHECK(wrong == 0);
  const Metrics after = metrics();
  CHECK(net.plan().cached_traces == (reads_shape ? 32 : 1));
  CHECK(net.plan().cached_plans == (reads_shape ? 1 : 32));
  CHECK((reads_shape ? after.trace_evictions - before.trace_evictions
                     : after.plan_evictions - before.plan_evictions) == 10'000 - 32);
  CHECK(after.recipe_evictions - before.recipe_evictions >= 10'000 - 1024);
  CHECK(memory_stats().live_bytes <= memory_before + 4096);
}

TEST_CASE("equal subgraphs share a recipe, and each prepares its own weights", "[runtime]") {
  nn::HybridSequential net;
  for (int layer = 0; layer < 3; ++layer) net.add(nn::Dense(4, {.activation = "tanh"}));
  net.initialize(init::Xavier());
  const Tensor x = random::normal({2, 4});
  const Tensor eager = net(x);
  RecipeCounts counts;
  const Metrics before = metrics();
  CHECK(net.optimize_for(x, {.backend = backend_of({.supports = only({"FullyConnected"}),
                                                    .compile = interpreting(counts)})})
            .subgraphs.size() == 3);
  CHECK_SAME(net(x), eager);
  CHECK_SAME(net(x), eager);
  CHECK(counts.compiled == 1);
  CHECK(counts.prepared == 3);
  CHECK(counts.launched == 6);
  CHECK(metrics().recipes_compiled - before.recipes_compiled == 1);
  CHECK(metrics().cpu_fallbacks - before.cpu_fallbacks == 6);

  net.collect_params().at("1.bias").set_data(ones({4}));
  net(x);
  CHECK(counts.prepared == 4);
  net(ones({3, 4}));
  CHECK(counts.compiled == 2);
}

TEST_CASE("a backend that packs weights uses the new ones after a change or a load", "[runtime]") {
  for (const std::string& backend : real_backends()) {
    const TempFolder folder;
    const Tensor x = random::normal({1, 3, 8, 8});
    nn::HybridSequential other = small_cnn();
    const Tensor expected = other(x);
    other.save_parameters(folder / "other.params");

    nn::HybridSequential net = small_cnn();
    net.hybridize({.backend = backend, .static_alloc = on, .static_shape = on});
    CHECK(relative_error(net(x), expected) > 0.01);
    net.load_parameters(folder / "other.params");
    CHECK_CLOSE(net(x), expected);
    for (Block* block : {&net, &other}) {
      block->collect_params().at("2.running_var").set_data(full({16}, 9));
    }
    CHECK_CLOSE(net(x), other(x));
  }
}

TEST_CASE("what depends on weights alone is computed once for each version", "[runtime]") {
  Fn net;
  Parameter& weight = net.param("weight", {2}, {.init = init::One()});
  net.body = [&](const Tensors& x) {
    return Tensors{x[0] * (weight.data() * 2.0 + 1.0), weight.data() + 1.0};
  };
  net.initialize();
  net.hybridize({.forward_bulk_size = 1});
  CHECK(net(Tensors{ones({2})})[0].to_vector() == Floats{3, 3});
  CHECK(net.plan().forward_segments == 1);
  weight.set_data(vector_of({2, 3}));
  const Tensors outputs = net(Tensors{ones({2})});
  CHECK(outputs[0].to_vector() == Floats{5, 7});
  CHECK(outputs[1].to_vector() == Floats{3, 4});
}

TEST_CASE("eight threads make the first call together, with two shapes", "[runtime][threads]") {
  for (const std::string& backend : real_backends()) {
    const auto make = [&] {
      random::seed(1);
      nn::HybridSequential net;
      net.add(nn::Dense(1024, {.activation = "relu"}));
      net.add(nn::Dense(4));
      net.initialize();
      net.hybridize({.backend = backend, .static_alloc = on, .static_shape = on});
      return net;
    };
    const Tensors inputs{random::normal({1, 1024}), random::normal({3, 1024})};
    const Tensors serial{make()(inputs[0]), make()(inputs[1])};

    const std::size_t memory_before = memory_stats().live_bytes;
    nn::HybridSequential net = make();
    Tensors results(8);
    std::latch start(8);
    std::vector<std::thread> threads;
    for (std::size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] {
        start.arrive_and_wait();
        for (int call = 0; call < 5; ++call) results[i] = net(inputs[i % 2]);
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (std::size_t i = 0; i < results.size(); ++i) CHECK_SAME(results[i], serial[i % 2]);
    // The parameters, and one packed copy if there is a backend.
    const double copies =
        static_cast<double>(memory_stats().live_bytes - memory_before) / (1024 * 1024 * 4);
    CHECK(copies < (backend.empty() ? 1.2 : 2.2));
  }
}

}  // namespace
}  // namespace parton::test
