#include <random>
#include <thread>

#include "support/support.h"

namespace parton::test {
namespace {

// What the metrics have counted since it was made.
struct Since {
  std::int64_t operator()(std::int64_t Metrics::*count) const {
    return metrics().*count - start.*count;
  }
  std::int64_t flushes(const std::string& cause) {
    return metrics().flushes_by_cause[cause] - start.flushes_by_cause[cause];
  }
  std::int64_t fallbacks(const std::string& op) {
    return metrics().fallbacks_by_operator[op] - start.fallbacks_by_operator[op];
  }

  Metrics start = metrics();
};
constexpr auto launched = &Metrics::graphs_launched;
constexpr auto compiled = &Metrics::lazy_graphs_compiled;

TEST_CASE("operators wait for a mark or a read, and run as one graph", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  Since since;
  const Tensor x = vector_of({1, 2, 3});
  const Tensor y = relu(x * 2 - 3) + x;
  CHECK(y.shape() == Shape{3});
  CHECK(y.device().name() == "hpu");
  CHECK_ERROR(y + ones({4}), says("broadcast_add of float32 (3,), float32 (4,)"));
  CHECK(since(launched) == 0);
  mark_step();
  mark_step();
  CHECK(y.to_vector() == Floats{1, 3, 6});
  CHECK(printed(y * y) == "float32 (3,) [1, 9, 36]");
  CHECK(since(launched) == 2);
  CHECK(since.flushes("mark_step") == 1);
  CHECK(since.flushes("a value was read") == 1);
  CHECK(since(&Metrics::cpu_fallbacks) == 0);
  CHECK(metrics().compile_seconds > since.start.compile_seconds);
}

TEST_CASE("only values that are still held are computed and kept", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const Tensor x = ones({1 << 18});
  Since since;
  sin(x);
  mark_step();
  CHECK(since(launched) == 0);
  const std::size_t before = memory_stats().live_bytes;
  const Tensor y = exp(x) + log(x) * x;
  sin(y);
  mark_step();
  CHECK(since.fallbacks("sin") == 0);
  CHECK(memory_stats().live_bytes - before < 1.1 * (1 << 20));
}

TEST_CASE("lazy=false runs each operator at once", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu", {{"lazy", false}});
  Since since;
  const Tensor y = exp(zeros({2})) + 1;
  CHECK(since.flushes("lazy=false") == 2);
  mark_step();
  CHECK(y.to_vector() == Floats{2, 2});
  CHECK(since(launched) == 2);
  CHECK(since(&Metrics::cpu_fallbacks) == 0);
}

TEST_CASE("fallbacks are counted, can be forced, and can be forbidden", "[lazy]") {
  RecipeCounts counts;
  const auto supports = [](const Node& node) {
    return node.op() == "sin" ? Verdict::decline("no kernel") : true;
  };
  const std::string backend = backend_of({.supports = supports, .compile = interpreting(counts)});
  const Tensor x = vector_of({0, 0});
  const auto compute = [&] { return exp(sin(x) * 3) + 1; };
  Since since;
  {
    const OnDevice device(backend, {{"exclude", "_mul_scalar"}});
    CHECK(compute().to_vector() == Floats{2, 2});
  }
  CHECK(since.fallbacks("sin") == 1);
  CHECK(since.fallbacks("_mul_scalar") == 1);
  CHECK(since(&Metrics::cpu_fallbacks) == 2);
  CHECK_THAT(printed(metrics()), says("  sin: "));
  {
    const OnDevice device(backend, {{"strict", true}});
    const Tensor y = compute();
    CHECK_ERROR(mark_step(), says("strict") && says("sin: no kernel"));
    CHECK_ERROR(y.to_vector(), says("strict"));
  }
  const OnDevice device(backend, {{"strict", true}, {"exclude", "sin"}});
  CHECK(compute().to_vector() == Floats{2, 2});
}

TEST_CASE("load_module refuses what it does not know, and changes nothing", "[lazy]") {
  NEEDS_BACKEND("hpu");
  CHECK_ERROR(load_module("hpuu"), says("did you mean 'hpu'"));
  CHECK_ERROR(Device("gpu"), says("unknown backend 'gpu'"));
  CHECK_ERROR(load_module("hpu", {{"lazzy", false}}), says("'lazzy'") && says("also takes lazy"));
  CHECK_ERROR(load_module("hpu", {{"max_graphs", 0}}), says("'max_graphs' is 0"));
  CHECK_ERROR(load_module("hpu", {{"exclude", "sine"}}), says("'sine' is not an operator"));
  CHECK_ERROR(load_module("cpu", {{"lazy", true}}), says("the CPU takes no options"));
  CHECK(ones({1}).device() == Device("cpu"));
}

TEST_CASE("a loss moved to the CPU compiles nothing, and its gradient moves back", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  Tensor x = reshape(arange(0, 8), {8});
  x.attach_grad();
  Since since;
  for (int length = 1; length <= 8; ++length) {
    if (length == 2) since = {};
    {
      const autograd::Record recording;
      const Tensor on_cpu = square(x).to(Device("cpu"));
      const Tensor loss = sum(slice_axis(on_cpu, 0, 0, length) * ones({length}));
      CHECK(loss.device().name() == "cpu");
      loss.backward();
    }
    CHECK(x.grad().device().name() == "hpu");
    const Floats gradient = x.grad().to_vector();
    for (int i = 0; i < 8; ++i) CHECK(gradient[i] == (i < length ? 2 * i : 0));
  }
  CHECK(since(compiled) == 0);
  CHECK(since(launched) == 14);
}

TEST_CASE("to() uses a device that is not the default", "[lazy]") {
  NEEDS_BACKEND("hpu");
  Since since;
  const Tensor y = exp(zeros({2}).to(Device("hpu"))) + ones({2});
  CHECK(since(launched) == 0);
  CHECK(y.device().name() == "hpu");
  CHECK(y.to(Device("cpu")).to_vector() == Floats{2, 2});
  CHECK(since.flushes("a move to the CPU") == 1);
  Fn net([](const Tensor& x) { return x.to(Device("cpu")); });
  net.hybridize();
  CHECK_ERROR(net(y), says("a hybridized forward runs on one device"));
}

TEST_CASE("new learning rates, scalars and seeds compile nothing", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  Fn net;
  Parameter& weight = net.param("weight", {3});
  weight.set_data(zeros({3}));
  Trainer trainer(net.collect_params(), "sgd");
  Since since;
  float expected = 0;
  for (int step = 0; step < 100; ++step) {
    if (step == 1) since = {};
    const float rate = static_cast<float>((step + 10) % 65) / 64;  // 1 and 0 among them.
    random::seed(step);
    trainer.set_learning_rate(rate);
    Tensor noise;
    {
      const autograd::Record recording;
      noise = dropout(ones({5}), 0.5) + random::normal({5});
      sum(weight.data() * step).backward();
    }
    mark_step();
    trainer.step(1);
    mark_step();
    expected -= rate * static_cast<float>(step);
    REQUIRE(weight.data().to_vector() == Floats(3, expected));
  }
  CHECK(since(compiled) == 0);
  CHECK(since(&Metrics::recipes_compiled) == 0);
  CHECK(since(&Metrics::recipe_cache_hits) == 2 * 99);
}

TEST_CASE("a classifier's forward and backward pass are one recipe", "[lazy]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net = small_mlp();
  loss::SoftmaxCrossEntropy cross_entropy;
  const Tensor x = random::normal({4, 5});
  const auto gradient = [&] {
    const autograd::Record recording;
    mean(cross_entropy(net(x), vector_of({0, 1, 0, 2}))).backward();
    return net.collect_params().at("0.weight").grad();
  };
  const Tensor expected = gradient();
  const OnDevice hpu("hpu", {{"strict", true}});
  const Since since;
  CHECK_CLOSE(gradient(), expected);
  CHECK(since(&Metrics::recipes_compiled) == 1);
}

TEST_CASE("pending work is capped without any mark", "[lazy]") {
  NEEDS_BACKEND("hpu");
  Since since;
  {
    const OnDevice hpu("hpu");
    Tensor total = zeros({2});
    for (int i = 0; i < 10'000; ++i) total += 1;
    CHECK(since.flushes("max_pending_operators") == 2);
    CHECK(total.to_vector() == Floats{10'000, 10'000});
  }
  const OnDevice hpu("hpu", {{"max_pending_megabytes", 4}});
  Tensor total = zeros({1});
  for (int i = 0; i < 20; ++i) total += mean(ones({1 << 18}));
  CHECK(since.flushes("max_pending_megabytes") == 5);
  CHECK(total.item() == 20);
}

TEST_CASE("ten thousand lengths leave the caches bounded, with one warning", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const Warnings warnings;
  const Since since;
  const std::size_t before = memory_stats().live_bytes;
  for (int length = 1; length <= 10'000; ++length) {
    if (sum(ones({length}) * 2).item() != static_cast<float>(2 * length)) FAIL(length);
  }
  CHECK(since(compiled) == 10'000);
  CHECK(since(&Metrics::lazy_graph_evictions) == 10'000 - 256);
  CHECK(since(&Metrics::recipe_evictions) > 8000);
  CHECK(memory_stats().live_bytes < before + (1 << 20));
  CHECK(metrics().recompiles.size() == 32);
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0],
             says("input 0 was 10, now 11") && says("from its first operator"));
}

TEST_CASE("a recompile says what differed, and the warning where to cut", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const Warnings warnings;
  nn::HybridSequential net = small_mlp();
  const auto run = [&](int rows, double bound = 1, bool extra = false) {
    const Tensor y = clip(sum(net(ones({2, 4}))) * ones({rows, 10}), 0, bound);
    (extra ? exp(y) : y).to_vector();
    return metrics().recompiles.empty() ? "" : metrics().recompiles.back();
  };
  run(128);
  CHECK(run(96) == "input 5 was 128x10, now 96x10");
  CHECK_THAT(run(96, 2), says("clip, had a_max=1") && says("now 2"));
  CHECK_THAT(run(96, 2, true), says("was missing, now exp"));
  for (int rows = 1; rows < 20; ++rows) run(rows);
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0],
             says("input 5 was") && says("A mark_step() after operator 3, sum,"));
}

// Parameters, statistics and outputs after a few steps, with a mark wherever `maybe_mark` sets one.
Tensors train_with_dropout(bool hybridizes, const std::function<void()>& maybe_mark) {
  random::seed(5);
  nn::HybridSequential first;
  first.add(nn::Dense(8, {.activation = "tanh"}));
  first.add(nn::BatchNorm());
  first.add(nn::Dropout(0.3));
  nn::HybridSequential net;
  auto& front = net.add(std::move(first));
  auto& back = net.add(nn::Dense(3));
  net.initialize(init::Xavier());
  front.hybridize({.active = hybridizes});
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0.1}, {"momentum", 0.9}});
  Tensors results;
  for (int step = 0; step < 6; ++step) {
    const Tensor x = random::normal({5, 4});
    results.push_back(net(x));
    maybe_mark();
    {
      const autograd::Record recording;
      const Tensor hidden = front(x + 1);
      maybe_mark();
      results.push_back(dropout(back(hidden), 0.5));
      maybe_mark();
      mean(square(results.back())).backward();
    }
    maybe_mark();
    trainer.step(1);
    maybe_mark();
  }
  for (const auto& [path, parameter] : net.collect_params()) results.push_back(parameter->data());
  return results;
}

TEST_CASE("marks at random points change no value", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const Tensors expected = train_with_dropout(false, [] {});
  const int seed = GENERATE(range(0, 12));
  std::mt19937 choices(seed);
  const Warnings about_recompiles;
  const OnDevice hpu("hpu", {{"lazy", seed != 1}, {"max_pending_operators", seed == 2 ? 7 : 4096}});
  const Tensors actual = train_with_dropout(seed % 3 == 0 && seed > 0, [&] {
    if (seed > 0 && choices() % 3 == 0) mark_step();
  });
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK_CLOSE(actual[i], expected[i]);
}

TEST_CASE("seeded random programs give the same values eagerly and lazily", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const Warnings about_recompiles;
  const Since since;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const testing::Case model = testing::random_graph(seed);
    const auto run = [&] {
      random::seed(seed);
      Tensors inputs;
      for (const std::string& name : model.graph.input_names()) {
        const auto position =
            std::ranges::find(model.input_names, name) - model.input_names.begin();
        inputs.push_back(model.weights.contains(name) ? model.weights.at(name)
                                                      : model.inputs[position]);
        inputs.back() = inputs.back().detach();
        inputs.back().attach_grad();
      }
      const autograd::Record recording(seed % 2 == 0);
      Tensors results = invoke(model.graph, inputs);
      if (seed % 3 == 0) mark_step();
      Tensors gradients;
      autograd::BackwardOptions options;  // With ones, a softmax would pass nothing back.
      for (const Tensor& result : results) {
        options.head_grads.push_back(random::normal(result.shape()));
      }
      for (const Tensor& gradient : autograd::grad(results, inputs, options)) {
        gradients.push_back(reshape(gradient, {-1}));
      }
      results.push_back(concat(gradients, 0));
      return results;
    };
    const Tensors expected = run();
    const OnDevice hpu("hpu");
    const Tensors actual = run();
    CAPTURE(seed);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(relative_error(actual[i], expected[i]) <= backend_tolerance);
    }
  }
  CHECK(since(&Metrics::cpu_fallbacks) < since(&Metrics::lazy_operators_compiled) / 2);
}

TEST_CASE("a hybridized block follows the device, but does not export it", "[lazy]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net = small_mlp();
  const Tensor x = random::normal({2, 4});
  const Tensor expected = net(exp(x));
  net.hybridize({.static_alloc = true});
  const OnDevice hpu("hpu", {{"bf16", true}});
  Since since;
  const double error = relative_error(net(exp(x)), expected);
  CHECK((error > 1e-5 && error < 2e-2));
  CHECK(since.flushes("a hybridized block") == 1);
  CHECK(since(&Metrics::cpu_fallbacks) == 0);
  CHECK_THAT(net.symbol().to_json(), !says("hpu"));
  const Tensor on_cpu = net(exp(x).to(Device("cpu")));
  CHECK(on_cpu.device().name() == "cpu");
  CHECK_CLOSE(on_cpu, expected);
}

TEST_CASE("a fault in a pending graph loses only what depends on it", "[lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const Tensor none = zeros({2}, DType::int32);
  const Tensor good = ones({2}) + 1;
  const Tensor bad = (none + 1) / none + 1;
  CHECK_ERROR(mark_step(), says("division by zero"));
  CHECK(good.to_vector() == Floats{2, 2});
  CHECK_ERROR(bad.to_vector(), says("no value") && says("division by zero"));
  CHECK_ERROR(bad + 1, says("division by zero"));
  CHECK((good * 2).to_vector() == Floats{4, 4});
}

TEST_CASE("each thread has its own graph, and any thread can read from it", "[lazy][threads]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const Warnings about_recompiles;
  const Tensor shared = ones({64}) * 3;
  Since since;
  std::jthread(mark_step).join();
  CHECK(since(launched) == 0);

  Tensors results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (int i = 0; i < 8; ++i) {
      threads.emplace_back([&, i] {
        results[i] = shared;
        for (int step = 0; step < 50; ++step) {
          results[i] += i;
          if (step % 8 == 0) mark_step();
        }
      });
    }
    for (int step = 0; step < 50; ++step) exp(shared);
  }
  for (int i = 0; i < 8; ++i) CHECK(results[i].to_vector() == Floats(64, 3 + 50 * i));
}

TEST_CASE("any backend can be a lazy device", "[lazy]") {
  RecipeCounts counts;
  Options seen;
  const std::string name =
      backend_of({.supports = only({"FullyConnected"}),
                  .pre_partition = [&](const Symbol&, const Options& given) { seen = given; },
                  .compile = interpreting(counts)});
  nn::Dense net(2);
  net.initialize();
  const Tensor x = random::normal({3, 4});
  const Tensor expected = net(x);
  const OnDevice device(name, {{"colour", "red"}, {"lazy", true}});
  for (int call = 0; call < 3; ++call) CHECK_SAME(net(x), expected);
  CHECK(seen == Options{{"colour", "red"}});
  CHECK((counts.compiled == 1 && counts.prepared == 1 && counts.launched == 3));
  net.collect_params().at("weight").set_data(zeros({2, 4}));
  CHECK(net(x).to_vector() == Floats(6, 0));
}

struct TwiceInTraining : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  void compute(const KernelArgs& args) const override {
    *args.outputs[0].as<float>() = *args.inputs[0].as<float>() * (args.training ? 2.0F : 1.0F);
  }
};

TEST_CASE("each operator of a pending graph keeps the mode of its call", "[lazy]") {
  register_operator<TwiceInTraining>({"twice_in_training", {"data"}});
  const OnDevice device(backend_claiming({}));
  const Tensor predicted = invoke("twice_in_training", {ones({1})})[0];
  const autograd::TrainMode training;
  CHECK(invoke("twice_in_training", {predicted})[0].item() == 2);
}

}  // namespace
}  // namespace parton::test
