// Random numbers and states, on backends and around control flow.
#include "runtime/small_backends.h"

namespace parton::test {
namespace {

// Two training calls: their outputs and gradients, the parameters after them, and the next draw.
Tensors train_twice(Fn& net, Tensor x, bool records) {
  random::seed(11);
  net.initialize(init::Xavier(), true);
  x = x.detach();
  x.attach_grad();
  Tensors results;
  for (int call = 0; call < 2; ++call) {
    const autograd::RecordScope scope(records, true);
    results.push_back(net(x));
    if (records) results.push_back(autograd::grad({sin(results.back())}, {x})[0]);
  }
  for (const auto& [path, parameter] : net.collect_params()) results.push_back(parameter->data());
  results.push_back(random::uniform({2}));
  mark_step();
  return results;
}

TEST_CASE("a CorePartitioner runs dropout, BatchNorm and sampling as they run eagerly",
          "[effects]") {
  Fn net;
  auto& norm = net.add("norm", nn::BatchNorm({.in_channels = 4}));
  net.body = [&](const Tensors& in) {
    const Tensor early = dropout(in[0], 0.25);
    const Tensor noise = random::uniform({6, 4});
    return Tensors{dropout(norm(norm(in[0] * noise) + early), 0.5)};
  };
  const Tensor x = random::normal({6, 4});
  const bool records = GENERATE(false, true);
  const bool is_lazy = GENERATE(false, true);
  CAPTURE(records, is_lazy);
  const Tensors expected = train_twice(net, x, records);

  RecipeCounts counts;
  const std::string backend = core_backend(interpreting(counts));
  const OnDevice device(is_lazy ? backend : "cpu");
  if (!is_lazy) net.hybridize({.backend = backend}, {{"strict", true}, {"verify", true}});
  CHECK(fallbacks_in([&] { check_all_close(train_twice(net, x, records), expected); }) == 0);
  CHECK(counts.launched > 0);
}

TEST_CASE("effects keep their order when a backend takes only some of them", "[effects]") {
  Fn net([](const Tensor& x) {
    const Tensor first = dropout(x, 0.5);
    const Tensor second = dropout(sin(x), 0.25);
    dropout(x, 0.75);
    return dropout(first, 0.5) + cos(second);
  });
  const Tensor x = random::normal({40});
  const bool records = GENERATE(false, true);
  const Tensors expected = train_twice(net, x, records);
  RecipeCounts counts;
  net.hybridize({.backend = core_backend(interpreting(counts))}, {{"exclude", "sin,cos"}});
  check_all_close(train_twice(net, x, records), expected);
  CHECK(counts.launched > 0);
}

TEST_CASE("any other partitioner is not given the pure form of dropout", "[effects]") {
  RecipeCounts counts;
  std::set<std::string> compiled;
  Fn net([](const Tensor& x) { return exp(dropout(sin(x), 0.5)); });
  const Tensor x = random::normal({8});
  const bool records = GENERATE(false, true);
  const Tensors expected = train_twice(net, x, records);
  net.hybridize({.backend = backend_of({.compile = [&](const CompileRequest& request) {
                   for (const std::string& op : ops_of(request.subgraph)) compiled.insert(op);
                   return interpreting(counts)(request);
                 }})});
  const std::int64_t before = metrics().fallbacks_by_operator["Dropout"];
  check_all_close(train_twice(net, x, records), expected);
  CHECK(metrics().fallbacks_by_operator["Dropout"] == before + 2);
  CHECK((compiled.contains("sin") && !compiled.contains("_pure")));
}

TEST_CASE("a graph with control flow and effects is planned as regions", "[effects][control]") {
  Fn net;
  auto& norm = net.add("norm", nn::BatchNorm({.in_channels = 3}));
  net.body = [&](const Tensors& in) {
    const Tensor bypass = dropout(in[0], 0.5);  // Only what follows the loop reads it.
    const Tensor start = norm(sum(in[0], {0}));
    const Tensor looped =
        foreach (
            [&](const Tensors& items, const Tensors& states) {
              return LoopResult{{}, {tanh(norm(dropout(items[0], 0.25) + states[0]))}};
            },
            in, {start})
            .states[0];
    const Tensor late = dropout(in[0], 0.25);  // It does not depend on the loop.
    const Tensor chosen = cond(
        sum(in[0]) > 0, [&] { return Tensors{dropout(looped, 0.5)}; },
        [&] { return Tensors{looped}; })[0];
    return Tensors{norm(dropout(chosen, 0.25)) + bypass * late};
  };
  const Tensor x = random::normal({2, 8, 3}) + GENERATE(-1.0, 1.0);
  const bool records = GENERATE(false, true);
  const Tensors expected = train_twice(net, x, records);
  RecipeCounts counts;
  for (const std::string& backend : {std::string(), core_backend(interpreting(counts)),
                                     backend_of({.compile = interpreting(counts)})}) {
    for (const bool joins_nodes : {false, true}) {
      CAPTURE(records, backend, joins_nodes);
      net.hybridize({.backend = backend, .partition_if_dynamic = joins_nodes});
      const Tensors actual = train_twice(net, x, records);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        CHECK(relative_error(actual[i], expected[i]) <= backend_tolerance);
      }
      CHECK(net.plan().inlined == (records && backend.empty()));
    }
  }
}

struct RandomRefusal : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  Behavior behavior(bool /*training*/) const override { return {.random = true}; }
  void compute(const KernelArgs& /*args*/) const override { throw Error("no luck"); }
};

TEST_CASE("an error names the operator that was written, and changes no state", "[effects]") {
  register_operator<RandomRefusal>({"random_refusal", {"data"}});
  Fn net;
  auto& norm = net.add("norm", nn::BatchNorm({.in_channels = 2}));
  net.body = [&](const Tensors& in) { return invoke("random_refusal", norm(in)); };
  net.initialize();
  net.hybridize();
  const autograd::TrainMode training;
  CHECK_ERROR(net(ones({3, 2})), says("random_refusal: no luck") && !says("_pure"));
  CHECK(net.collect_params().at("norm.running_mean").data().to_vector() == Floats{0, 0});
}

// Wants every saved value of rank 3 with its axes in one order.
class SavesInLayout : public TakesCore {
 public:
  SavesInLayout(CompileHook hook, Shape axes, Strings* asked)
      : TakesCore(std::move(hook), {}), axes_(axes), asked_(asked) {}

  std::vector<Shape> saved_layouts(const Symbol& forward, std::span<const Value> saved,
                                   const Options& /*options*/) const override {
    for (const Value value : saved) asked_->push_back(forward.producer(value).op());
    return std::vector<Shape>(saved.size(), axes_);
  }

 private:
  Shape axes_;
  Strings* asked_;
};

TEST_CASE("a backend chooses the layouts of the values that training saves", "[effects][layouts]") {
  Fn net([](const Tensors& in) { return Tensors{sin(exp(in[0])), sin(in[0])}; });
  Tensor x = random::normal({2, 3, 4});
  x.attach_grad();
  const auto gradient = [&](int output) {
    const autograd::Record recording;
    return autograd::grad({net(Tensors{x})[output]}, {x})[0];
  };
  RecipeCounts counts;
  std::vector<Shape> inputs_of_recipes;
  const CompileHook compile = [&](const CompileRequest& request) {
    for (const GraphInput& input : request.inputs) inputs_of_recipes.push_back(input.spec.shape);
    return interpreting(counts)(request);
  };
  Strings asked;
  const auto wanting = [&](const Shape& axes) {
    return new_backend().add_partitioner<SavesInLayout>(compile, axes, &asked).name();
  };
  net.hybridize({.backend = wanting({1, 2, 0})}, {{"strict", true}});
  CHECK_CLOSE(gradient(0), cos(exp(x)) * exp(x));
  CHECK_CLOSE(gradient(1), cos(x));
  CHECK(asked == Strings{"exp"});
  CHECK(std::ranges::count(inputs_of_recipes, Shape{3, 4, 2}) > 0);

  net.hybridize({.backend = wanting({1, 1, 0})});
  CHECK_ERROR(gradient(0), says("saved_layouts()") && says("must list each axis once"));
}

}  // namespace
}  // namespace parton::test
