// Outputs in the memory of inputs.
#include <atomic>

#include <parton/profiler.h>

#include "runtime/small_backends.h"

namespace parton::test {
namespace {

std::atomic<int> runs_in_place;

void add_one(const TensorView& from, const TensorView& to) {
  if (from.data == to.data) ++runs_in_place;
  for (std::int64_t i = 0; i < from.size(); ++i) to.as<float>()[i] = from.as<float>()[i] + 1;
}

struct Increment : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  std::vector<Reuse> reusable_inputs() const override { return {{0, 0}}; }
  void compute(const KernelArgs& args) const override { add_one(args.inputs[0], args.outputs[0]); }
};

Tensor increment(const Tensor& x) {
  if (find_operator("increment") == nullptr) register_operator<Increment>({"increment", {"data"}});
  return invoke("increment", {x})[0];
}

// It calls `before` ahead of its first write.
struct IncrementRecipe : Recipe, Executable {
  explicit IncrementRecipe(std::function<void()> before) : before(std::move(before)) {}

  std::vector<Reuse> reusable_inputs() const override { return {{0, 0}}; }
  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<IncrementRecipe>(before);
  }
  void launch(const Bindings& bindings) const override {
    before();
    add_one(bindings.inputs[0], bindings.outputs[0]);
  }

  std::function<void()> before;
};

TEST_CASE("an output takes the buffer of a temporary that dies", "[reuse]") {
  Fn net([](const Tensor& x) { return abs(increment(increment(increment(x)))); });
  net.hybridize({.static_alloc = true, .static_shape = true});
  const Tensor x = zeros({1024});
  runs_in_place = 0;
  CHECK(net(x).to_vector() == Floats(1024, 3));
  CHECK(runs_in_place == 2);
  CHECK(net.plan().arena_bytes == 4096);
  CHECK(x.to_vector() == Floats(1024, 0));

  // An observer sees the inputs after the kernel has run.
  Tensor y;
  const NamedTensors seen = profiler::dump_values([&] { y = net(x); });
  CHECK(y.to_vector() == Floats(1024, 3));
  CHECK(runs_in_place == 2);
  CHECK(seen.size() == 4);
}

TEST_CASE("a value that is read later, or beside, or is returned keeps its buffer",
          "[reuse][threads]") {
  const ThreadCount threads(GENERATE(1, 3));
  Fn net([](const Tensors& in) {
    const Tensor read_later = abs(in[0]);
    const Tensor forked = increment(read_later) + read_later;
    const Tensor returned = increment(forked) * increment(forked);
    return Tensors{reshape(returned, {-1}), increment(increment(returned))};
  });
  net.hybridize({.forward_bulk_size = GENERATE(1, 15)});
  const Tensors outputs = net(Tensors{ones({4000})});
  CHECK(outputs[0].to_vector() == Floats(4000, 16));
  CHECK(outputs[1].to_vector() == Floats(4000, 18));
}

TEST_CASE("a lazy device overwrites the inputs that only its graph holds", "[reuse][lazy]") {
  const OnDevice device(backend_claiming({}));
  Tensor x = vector_of({0, 0});
  const void* const address = x.data();
  runs_in_place = 0;
  x = increment(x);
  CHECK(x.data() == address);

  const Tensor view = reshape(x, {2, 1});
  x = increment(x);
  CHECK(x.to_vector() == Floats{2, 2});
  CHECK(view.to_vector() == Floats{1, 1});
  CHECK(runs_in_place == 1);
}

TEST_CASE("what was derived from an overwritten tensor is derived again", "[reuse][lazy]") {
  const auto doubled = [](const Tensor& x) {
    return derive_once("doubled", {x}, [&] { return vector_of({2 * x.item()}); });
  };
  const OnDevice device(backend_claiming({}));
  Tensor x = vector_of({1});
  const Tensor before = doubled(x);
  runs_in_place = 0;
  x = increment(x);
  CHECK(doubled(x).item() == 4);
  CHECK(runs_in_place == 1);
}

TEST_CASE("a derived tensor is never overwritten, since others may ask for it", "[reuse][lazy]") {
  const OnDevice device(backend_claiming({}));
  const auto derived = [] { return derive_once("one", {}, [] { return vector_of({1}); }); };
  const Tensor y = increment(derived());
  CHECK(y.item() == 2);
  CHECK(derived().item() == 1);
}

TEST_CASE("a graph that fails has overwritten nothing, and can run again", "[reuse][lazy]") {
  int launches_left = 0;
  const auto before = [&] {
    if (launches_left-- <= 0) throw Error("device lost");
  };
  const OnDevice device(
      backend_of({.supports = only({"increment"}), .compile = [&](const CompileRequest&) {
                    return std::make_unique<IncrementRecipe>(before);
                  }}));
  Tensor a = vector_of({1});
  Tensor b = vector_of({10});
  a = increment(a);
  b = increment(b);
  launches_left = GENERATE(0, 1);
  CHECK_THROWS_AS(mark_step(), DeviceError);
  launches_left = 2;
  runs_in_place = 0;
  CHECK((a.item() == 2 && b.item() == 11));
  CHECK(runs_in_place == 1);
}

TEST_CASE("a CorePartitioner gets the updates of all weights as one recipe", "[reuse][lazy]") {
  Fn net;
  Tensors weights;
  for (const char* name : {"a", "b", "c"}) net.param(name, {2}).set_data(vector_of({0, 5}));
  for (const auto& [path, parameter] : net.collect_params()) weights.push_back(parameter->data());
  autograd::backward(weights);
  RecipeCounts counts;
  const OnDevice device(core_backend(interpreting(counts)), {{"strict", true}});
  Trainer(net.collect_params(), "sgd", {{"learning_rate", 2}}).step(1);
  CHECK(net.collect_params().at("b").data().to_vector() == Floats{-2, 3});
  CHECK(counts.launched == 1);
}

TEST_CASE("a lazy or hybridized training step leaves the optimizer its weights", "[reuse][lazy]") {
  const bool hybridizes = GENERATE(false, true);
  const auto train = [&](const std::string& backend) {
    const OnDevice device(backend);
    nn::HybridSequential net;
    nn::Dense& first = net.add(nn::Dense(4, {.activation = "tanh", .in_units = 3}));
    net.add(nn::Dense(2, {.in_units = 4}));
    random::seed(2);
    net.initialize(init::Xavier());
    net.hybridize({.active = hybridizes});
    Trainer trainer(net.collect_params(), "adam");
    const Tensor x = random::normal({5, 3});
    const void* const address = first.weight().data().data();
    for (int step = 0; step < 3; ++step) {
      (autograd::Record(), square(net(x))).backward();
      mark_step();
      trainer.step(1);
      mark_step();
      if (backend != "cpu") CHECK(first.weight().data().data() == address);
    }
    return first.weight().data();
  };
  CHECK_CLOSE(train(backend_claiming({})), train("cpu"));
}

}  // namespace
}  // namespace parton::test
