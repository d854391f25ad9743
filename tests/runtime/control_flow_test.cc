#include "support/support.h"

namespace parton::test {
namespace {

// Compares outputs and gradients in every way of running with the eager ones, and an export too.
void check_every_way(Fn& net, const std::vector<Tensors>& calls) {
  const auto results = [&](Tensors inputs) {
    random::seed(3);
    Tensors all = net(inputs);
    for (Tensor& input : inputs) {
      input = input.detach();
      input.attach_grad();
    }
    const autograd::Record recording;
    Tensors squares;
    for (const Tensor& output : net(inputs)) squares.push_back(square(output));
    for (const Tensor& gradient : autograd::grad(squares, inputs)) all.push_back(gradient);
    return all;
  };
  std::vector<Tensors> expected;
  expected.reserve(calls.size());
  for (const Tensors& inputs : calls) expected.push_back(results(inputs));
  const auto check = [&](const std::function<Tensors(const Tensors&)>& compute) {
    for (std::size_t call = 0; call < calls.size(); ++call) {
      const Tensors actual = compute(calls[call]);
      for (std::size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[call][i]);
    }
  };
  if (!skips_without("hpu")) {
    const OnDevice hpu("hpu");
    check(results);
  }
  for (HybridizeFlags flags : every_way()) {
    for (const bool partition_if_dynamic : {false, true}) {
      flags.partition_if_dynamic = partition_if_dynamic;
      net.hybridize(flags);
      check(results);
    }
  }
  const TempFolder folder;
  SymbolBlock imported =
      folder.round_trip(net, calls[0].size() == 1 ? Strings{"data"} : Strings{"data0", "data1"});
  check([&](const Tensors& inputs) { return imported(inputs); });
  imported.hybridize();
  check([&](const Tensors& inputs) { return imported(inputs); });
}

TEST_CASE("foreach scans, with states and whatever it captures", "[control]") {
  const LoopResult sums = foreach (
      [](const Tensors& items, const Tensors& states) {
        return LoopResult{{states[0] + items[0]}, {states[0] + items[0]}};
      },
      {vector_of({1, 2, 3})}, {zeros({1})});
  CHECK(sums.outputs[0].shape() == Shape{3, 1});
  CHECK(sums.outputs[0].to_vector() == Floats{1, 3, 6});
  CHECK(sums.states[0].item() == 6);

  Fn net;
  auto& cell = net.add("cell", nn::Dense(3, {.activation = "tanh"}));
  net.body = [&](const Tensors& in) {
    const Tensor outer = exp(in[1]);
    const LoopResult scan = foreach (
        [&](const Tensors& items, const Tensors& states) {  // Its second item and state are unused.
          const Tensor next = dropout(cell(concat({items[0], states[0]})), 0.25) * outer;
          return LoopResult{{next * 2, items[0]}, {next, outer}};
        },
        {dropout(in[0], 0.25), in[0]}, {in[1], in[1]});
    return Tensors{relu(scan.outputs[0]), scan.outputs[1], dropout(scan.states[0], 0.25)};
  };
  net.initialize(init::Xavier());
  check_every_way(net, {{random::normal({4, 2, 5}), random::normal({2, 3})},
                        {random::normal({1, 6, 5}), random::normal({6, 3})}});
  CHECK(std::ranges::count(ops_of(net.symbol()), "_foreach") == 1);
}

TEST_CASE("while_loop pads its outputs, and nests with cond", "[control]") {
  Fn collatz([](const Tensors& in) {
    const LoopResult path = while_loop(
        [](const Tensors& n) { return n[0] > 1; },
        [](const Tensors& n) {
          const Tensor half = n[0] / 2;
          return LoopResult{n, cond(
                                   equal(half, floor(half)), [&] { return Tensors{half}; },
                                   [&] { return Tensors{n[0] * 3 + 1}; })};
        },
        in, 7);
    return Tensors{path.outputs[0], path.states[0]};
  });
  CHECK(collatz(Tensors{vector_of({5})})[0].to_vector() == Floats{5, 16, 8, 4, 2, 0, 0});
  CHECK(collatz(Tensors{vector_of({7})})[1].item() == 13);
  CHECK(collatz(Tensors{vector_of({1})})[0].to_vector() == Floats(7, 0));
  check_every_way(collatz, {{vector_of({5})}, {vector_of({7})}, {vector_of({1})}});
}

TEST_CASE("the branches of cond may differ in shape", "[control]") {
  Fn net([](const Tensor& x) {
    return exp(cond(
        sum(x) > 0, [&] { return Tensors{x}; },
        [&] {
          return Tensors{concat({x, x * 2}, 0)};
        })[0]);
  });
  check_every_way(net, {{vector_of({1, 2})}, {vector_of({-1, -2})}});
  CHECK(net(vector_of({-1, 0})).shape() == Shape{4});
}

TEST_CASE("boolean_mask gives shapes that later operators may count on", "[control]") {
  const Tensor x = reshape(arange(0, 6), {2, 3});
  CHECK(boolean_mask(x, vector_of({1, 0, -2}), 1).to_vector() == Floats{0, 2, 3, 5});
  CHECK(boolean_mask(x, zeros({2})).shape() == Shape{0, 3});
  CHECK_ERROR(boolean_mask(x, ones({3})), says("'index' has shape (3,)"));

  Fn net([](const Tensors& in) {
    return Tensors{tanh(boolean_mask(in[0], sum(in[0], {1}) > 0) + in[1])};
  });
  const Tensor rows = Tensor::from(Floats{1, 2, -3, -4, 5, 6, -7, 1, 2, 2}, {5, 2});
  check_every_way(net, {{rows, ones({3, 2})}, {-rows, ones({2, 2})}});
  CHECK_ERROR(net({rows, ones({2, 2})}), says("(3, 2)") && says("(2, 2)"));
}

TEST_CASE("partition_if_dynamic plans the static regions, which backends claim", "[control][hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net;
  auto& before = net.add("before", nn::Dense(4, {.activation = "relu"}));
  auto& after = net.add("after", nn::Dense(2));
  net.body = [&](const Tensors& in) {
    return Tensors{sin(cos(after(boolean_mask(sin(before(in[0])), in[1]))))};
  };
  net.initialize(init::Xavier());
  const Tensors inputs{random::normal({5, 3}), vector_of({1, 0, 1, 1, 0})};
  const Tensor expected = net(inputs)[0];

  const PartitionReport report = net.optimize_for(inputs, {.backend = "hpu", .static_alloc = true},
                                                  {{"verify", true}, {"exclude", "sin,cos"}});
  CHECK(report.claimed_nodes() == 3);
  CHECK_THAT(printed(report), says("depends on the data"));
  const auto launches = [&] {
    const std::int64_t start = metrics().graphs_launched;
    CHECK_CLOSE(net(inputs)[0], expected);
    return metrics().graphs_launched - start;
  };
  CHECK(launches() == 2);
  CHECK(net.plan().arena_bytes > 0);
  const std::int64_t plans = metrics().plans;
  launches();
  CHECK(metrics().plans == plans);
  CHECK(net({inputs[0], zeros({5})})[0].shape() == Shape{0, 2});
  net.hybridize({.clear = false, .partition_if_dynamic = false});
  CHECK(launches() == 5);
}

TEST_CASE("a data-dependent shape flushes a lazy graph", "[control][lazy]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const char* const cause = "a shape or a branch depended on data";
  const std::int64_t before = metrics().flushes_by_cause[cause];
  const Tensor x = vector_of({1, -2, 3});
  CHECK(boolean_mask(x, x > 0).shape() == Shape{2});
  CHECK(metrics().flushes_by_cause[cause] == before + 1);
}

TEST_CASE("BatchNorm in a loop moves its statistics in each step", "[control]") {
  const Tensor x = random::normal({3, 4, 2});
  const auto statistics = [&](bool hybridizes) {
    Fn net;
    auto& norm = net.add("norm", nn::BatchNorm());
    net.body = [&](const Tensors& in) {
      return foreach ([&](const Tensors& items, const Tensors&) { return LoopResult{norm(items)}; },
                      in)
          .outputs;
    };
    net.initialize();
    net.hybridize({.active = hybridizes});
    const autograd::TrainMode training;
    net(x);
    return net.collect_params().at("norm.running_var").data();
  };
  CHECK_SAME(statistics(true), statistics(false));
  CHECK(statistics(true).to_vector() != Floats{1, 1});
}

TEST_CASE("control flow refuses misuse alike, eagerly and traced", "[control]") {
  const bool hybridizes = GENERATE(false, true);
  const auto error_from = [&](const std::function<Tensor(const Tensor&)>& forward) {
    Fn net(forward);
    net.hybridize({.active = hybridizes});
    return error_of([&] { net(ones({2, 3})); });
  };
  const auto grow = [](const Tensors& items, const Tensors& states) {
    return LoopResult{{}, {concat({items[0], states[0]}, 0)}};
  };
  CHECK_THAT(
      error_from([&](const Tensor& x) { return foreach (grow, {x}, {ones({1})}).states[0]; }),
      says("got float32 (1,) as state 0, but gave float32 (4,)"));
  CHECK_THAT(error_from([&](const Tensor& x) {
               return foreach (grow, {x, ones({3})}).states[0];
             }),
             says("whose first extents differ"));
  CHECK_THAT(error_from([](const Tensor& x) {
               const auto same = [&] { return Tensors{x}; };
               return cond(x, same, same)[0];
             }),
             says("must have exactly one element"));
  if (!hybridizes) return;
  CHECK_THAT(error_from([](const Tensor& x) { return ones(boolean_mask(x, sum(x, {1})).shape()); }),
             says("depends on the data"));
  CHECK_THAT(error_from([](const Tensor& x) {
               Tensor escaped;
               foreach ([&](const Tensors& items,
                            const Tensors&) { return LoopResult{{escaped = exp(items[0])}}; },
                        {x})
                 ;
               return escaped;
             }),
             says("made inside a loop or a branch"));
}

}  // namespace
}  // namespace parton::test
