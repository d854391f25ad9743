// Backends that fail or decline, which the default kernels must not quietly replace.
#include "support/support.h"

namespace parton::test {
namespace {

struct Unreliable : Recipe, Executable {
  Unreliable(std::shared_ptr<const Executable> real, std::function<void()>& fault)
      : real(std::move(real)), fault(fault) {}

  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    return std::make_unique<Unreliable>(real, fault);
  }
  void launch(const Bindings& bindings) const override {
    fault();
    real->launch(bindings);
  }

  std::shared_ptr<const Executable> real;
  std::function<void()>& fault;
};

// A backend that takes everything, and calls `fault` at each launch.
struct FaultyBackend {
  RecipeCounts counts;
  std::function<void()> fault = [] {};
  std::string name = backend_of({.compile = [this](const CompileRequest& request) {
    return std::make_unique<Unreliable>(interpreting(counts)(request)->prepare({}), fault);
  }});
};

TEST_CASE("a dead device gives no answers, and loses none", "[errors]") {
  FaultyBackend backend;
  const OnDevice device(backend.name, {{"strict", GENERATE(false, true)}});
  backend.fault = [] { throw std::runtime_error("device lost"); };
  const Tensor y = ones({2}) * 3;
  for (int read = 0; read < 3; ++read) CHECK_THROWS_AS(y.to_vector(), DeviceError);
  CHECK_ERROR(y + 1, says("device lost") && says(backend.name));
  const bool recovers = GENERATE(false, true);
  if (recovers) backend.fault = [] {};
  if (!recovers) load_module("cpu");
  CHECK(y.to_vector() == Floats{3, 3});
  CHECK(backend.counts.launched == (recovers ? 1 : 0));
}

TEST_CASE("what an operator's fault spares is still computed on the device", "[errors]") {
  RecipeCounts counts;
  const OnDevice device(
      backend_of({.supports = only({"exp"}), .compile = interpreting(counts, 10)}));
  const Tensor lost = ones({1}, DType::int32) / zeros({1}, DType::int32);
  const Tensor spared = exp(zeros({1}));
  CHECK_ERROR(mark_step(), says("division by zero"));
  CHECK_ERROR(lost.item(), says("division by zero"));
  CHECK(spared.item() == 11);
}

TEST_CASE("an error keeps its kind on its way through blocks and backward passes", "[errors]") {
  FaultyBackend backend;
  nn::Sequential outer;
  outer.add(small_mlp());
  outer.hybridize({.backend = backend.name});
  const autograd::Record recording;
  const Tensor y = outer(ones({1, 2}));
  backend.fault = [] { throw Error("out of memory, says a text"); };
  CHECK_THROWS_AS(outer(ones({1, 2})), DeviceError);
  CHECK_THROWS_AS(y.backward(), DeviceError);
  backend.fault = [] { throw std::bad_alloc(); };
  CHECK_THROWS_AS(outer(ones({1, 2})), OutOfMemory);
  CHECK_ERROR(outer(ones({1, 2})), says("0: backend") && says("out of memory"));

  Fn greedy([](const Tensor& x) { return x + sum(zeros({1 << 30, 1 << 20})); });
  for (const bool hybridizes : {false, true}) {
    greedy.hybridize({.active = hybridizes});
    CHECK_THROWS_AS(greedy(ones({1})), OutOfMemory);
  }
}

TEST_CASE("under strict, no subgraph runs on the default kernels", "[errors]") {
  const Options strict{{"strict", true}};
  const std::string declining =
      backend_of({.compile = [](const CompileRequest&) { return nullptr; }});
  nn::HybridSequential net = small_mlp();
  const Tensor x = ones({1, 2});
  net.optimize_for(x, {.backend = declining}, strict);
  CHECK_ERROR(net(x), says("strict") && says("compile() gave no recipe"));
  CHECK_ERROR((autograd::Record(), net(x)), says("compile() gave no recipe"));
  CHECK(TempFolder().round_trip(net)(x).shape() == Shape{1, 3});  // It held for that block alone.
  {
    const OnDevice device(declining, strict);
    const Tensor y = exp(x);
    for (int read = 0; read < 2; ++read) CHECK_ERROR(y.data(), says("compile() gave no recipe"));
  }
  RecipeCounts counts;
  nn::Dropout dropout(0.5);
  dropout.hybridize({.backend = backend_of({.compile = interpreting(counts)})}, strict);
  CHECK_SAME(dropout(x), x);
  CHECK_ERROR((autograd::TrainMode(), dropout(x)), says("strict") && says("random numbers"));
}

TEST_CASE("strict holds for the backward graph that a pass runs", "[errors]") {
  RecipeCounts counts;
  const Script script{.supports = [](const Node& node) { return node.op() != "cos"; },
                      .compile = interpreting(counts)};
  Fn net([](const Tensors& x) { return Tensors{exp(x[0]), sin(x[0])}; });
  net.hybridize({.backend = backend_of(script)}, {{"strict", true}});
  Tensor x = zeros({1});
  x.attach_grad();
  const autograd::Record recording;
  net(Tensors{x})[0].backward();
  CHECK(x.grad().item() == 1);
  CHECK_ERROR(net(Tensors{x})[1].backward(), says("strict") && says("(cos:"));
}

TEST_CASE("verify holds for training graphs", "[errors]") {
  RecipeCounts counts;
  const std::string spoiled =
      GENERATE("cos", "_pure");  // Of the backward and of the forward graph.
  Fn net;
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm());
  net.body = [&](const Tensors& x) { return Tensors{sin(norm(x[0]))}; };
  net.initialize();
  net.hybridize(
      {.backend = backend_of({.supports = only({spoiled}), .compile = interpreting(counts, 0.01)}),
       .static_alloc = true},
      {{"verify", true}});
  const Tensor x = random::normal({4, 2});
  net(x);
  const autograd::Record recording;
  CHECK_ERROR(net(x).backward(), says("verify") && says("differs from the default kernels"));
}

TEST_CASE("verify lets a result of 16 bits round the other way, but no further", "[errors]") {
  // 1 + 1/256 lies between the bfloat16 values 1 and 1 + 1/128.
  Fn net([](const Tensor& x) { return cast(x, DType::bfloat16); });
  RecipeCounts counts;
  const auto verify_with_error = [&](double error) {
    net.optimize_for(
        vector_of({1 + 1.0F / 256}),
        {.backend = backend_of({.compile = interpreting(counts, error)}), .clear = true},
        {{"verify", true}});
  };
  CHECK_NOTHROW(verify_with_error(1.0 / 128));
  CHECK_ERROR(verify_with_error(0.25), says("differs from the default kernels"));
}

TEST_CASE("hpu trains under strict and verify, through gradients that cancel", "[errors]") {
  NEEDS_BACKEND("hpu");
  Fn net;
  nn::HybridSequential& cnn = net.add("cnn", fixture_net());
  loss::Loss& loss = net.add("loss", loss::SoftmaxCrossEntropy());
  net.body = [&](const Tensors& x) { return Tensors{loss(cnn(x[0]), x[1])}; };
  net.hybridize({.backend = "hpu"}, {{"strict", true}, {"verify", true}});
  const std::int64_t fallbacks = metrics().cpu_fallbacks;
  {
    const autograd::Record recording;
    net({random::normal({3, 2, 4, 4}), vector_of({0, 2, 1})})[0].backward();
  }
  CHECK(metrics().cpu_fallbacks == fallbacks);
  CHECK(max(abs(net.collect_params().at("cnn.0.bias").grad())).item() < 1e-5);
  CHECK(net.symbol().outputs().size() == 1);  // It is verified on stand-ins for the labels.
}

}  // namespace
}  // namespace parton::test
