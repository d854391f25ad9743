// Where values are, and when they move.
#include <dlpack/dlpack.h>
#include <thread>

#include "devices/on_mock.h"

namespace parton::test {
namespace {

TEST_CASE("a backend's devices have names, and a missing one is refused", "[devices]") {
  const Mock mock;
  CHECK(Device(mock.name()) == mock.device(0));
  CHECK(mock.device(0).name() == mock.name());
  CHECK(mock.device(1).name() == mock.name() + ":1");
  CHECK_ERROR(mock.device(2), says("has no device 2") && says("1 (a mock device)"));
  CHECK_ERROR(mock.device(-1), says("has no device -1"));
  CHECK_ERROR(load_module(mock.name() + ":1", {{"device", 0}}), says("another device"));
  CHECK_ERROR(Device(backend_claiming({}) + ":0"), says("runs in the host's memory"));
  const std::string empty =
      new_backend().set_devices([] { return std::vector<std::unique_ptr<DeviceDriver>>(); }).name();
  CHECK_ERROR(load_module(empty), says("has found no device"));
  CHECK_ERROR(seeded_mlp().hybridize({.backend = empty}), says("has found no device"));

  const OnDevice second(mock.name(), {{"device", 1}});
  CHECK(vector_of({1}).device() == mock.device(1));
  CHECK((vector_of({1, 2}) * 3).to_vector() == Floats{3, 6});
  CHECK(mock.driver(0).allocations == 0);
  CHECK(mock.driver(1).allocations > 0);
}

TEST_CASE("a call uploads only its input and waits for nothing, and a read waits once",
          "[devices]") {
  const Mock mock;
  nn::HybridSequential reference = seeded_mlp();
  nn::HybridSequential net = seeded_mlp();
  Tensor x = random::normal({8, 32});
  CHECK(net.optimize_for(x, {.backend = mock.name(), .static_alloc = true, .static_shape = true})
            .left_out.empty());
  CHECK(traffic_of([&] { net(x); }).up == weight_bytes(net) + size_in_bytes(x));

  for (const std::int64_t batch : {8, 3, 5}) {
    x = random::normal({batch, 32});
    Tensor y;
    const Traffic call = traffic_of([&] { y = net(x); });
    CHECK(call.up == size_in_bytes(x));  // One copy of the weights serves all shapes.
    CHECK(call.down == 0);
    CHECK(call.waits == 0);
    CHECK(y.device() == mock.device());
    const Traffic reads = traffic_of([&] {
      y.to_vector();
      y.to_vector();
    });
    CHECK(reads.down == size_in_bytes(y));
    CHECK(reads.waits == 1);
    CHECK_CLOSE(y, reference(x));
  }
}

TEST_CASE("values stay on a device between blocks, subgraphs and lazy operators", "[devices]") {
  const Mock mock;
  Fn first([](const Tensor& x) { return exp(x) + 1; });
  Fn second([](const Tensor& x) {
    const Tensor kept = sqrt(x);
    return kept * tanh(slice_axis(kept, 0, 0, 1));
  });
  const Tensor x = random::uniform({100, 10});
  const Tensor expected = sum(second(first(x)) * 2);
  first.hybridize({.backend = mock.name()});
  CHECK(second.optimize_for(x, {.backend = mock.name()}, {{"exclude", "tanh"}}).subgraphs.size() ==
        2);
  Tensor total;
  const Traffic traffic = traffic_of([&] { (total = sum(second(first(x)) * 2)).item(); });
  const std::int64_t row = 40;
  CHECK(traffic.up == size_in_bytes(x) + row + 4);  // The last is the 2.
  CHECK(traffic.down == row + 4);
  CHECK(traffic.fallbacks == 1);
  CHECK_CLOSE(total, expected);
}

TEST_CASE("to() copies a tensor to another memory once, and between two devices", "[devices]") {
  const Mock mock;
  const Tensor x = vector_of({1, 2, 3});
  Tensor there;
  CHECK(traffic_of([&] { there = x.to(mock.device(0)); }).up == 12);
  CHECK(traffic_of([&] { x.to(mock.device(0)); }).up == 0);
  Tensor squares = there * there;
  mark_step();
  const Traffic across = traffic_of([&] { squares = squares.to(mock.device(1)); });
  CHECK(across.down == 12);
  CHECK(across.up == 12);
  Tensor cubes = squares * x;
  CHECK(cubes.device() == mock.device(1));
  CHECK(traffic_of([&] { cubes = cubes.to(Device("cpu")); }).down == 12);
  CHECK(traffic_of([&] { CHECK((cubes + 1).to_vector() == Floats{2, 9, 28}); }).launches == 0);
  CHECK((zeros({0, 3}).to(mock.device()) + 1).to_vector().empty());
}

TEST_CASE("a parameter keeps its placement through every change of its value", "[devices]") {
  const Mock mock;
  const TempFolder folder;
  nn::HybridSequential reference = seeded_mlp();
  nn::HybridSequential net = seeded_mlp();
  Parameter& weight = net.collect_params().at("0.weight");
  const Tensor x = random::normal({2, 32});
  CHECK(traffic_of([&] { net.to(mock.device(1)); }).up == weight_bytes(net));
  for (const bool active : {false, true}) {
    net.hybridize({.active = active});
    Tensor y;
    const Traffic traffic = traffic_of([&] { (y = net(x)).to_vector(); });
    CHECK(traffic.launches == 1);
    CHECK(traffic.fallbacks == 0);
    CHECK(y.device() == mock.device(1));
    CHECK_CLOSE(y, reference(x));
  }
  net.save_parameters(folder / "net.params");
  net.load_parameters(folder / "net.params");
  weight.set_data(zeros({64, 32}).to(Device("cpu")));
  net.cast(DType::float64);
  CHECK(weight.data().device() == mock.device(1));
  weight.set_data(weight.data().to(mock.device(0)));
  CHECK(weight.data().device() == mock.device(0));
  net.to(Device("cpu"));
  CHECK(traffic_of([&] { net(cast(x, DType::float64)).to_vector(); }).launches == 0);

  nn::HybridSequential deferred = small_mlp();
  deferred.to(mock.device(0));
  CHECK(deferred(x).device() == mock.device(0));
}

TEST_CASE("arithmetic on a device's weights alone is done there", "[devices]") {
  const Mock mock;
  const OnDevice device(mock.name());
  Fn block;
  Parameter& weight = block.param("weight", {100});
  weight.set_data(ones({100}) * 3);
  mark_step();
  const Traffic traffic = traffic_of([&] { CHECK(sum(square(weight.data())).item() == 900); });
  CHECK(traffic.down == 4);
  CHECK(traffic.up == 0);
}

TEST_CASE("scalars, zeros and ranges that recur stay on a device", "[devices]") {
  const Mock mock;
  const Tensor x = vector_of({1, 2, 3}).to(mock.device());
  const auto uploads = [&](float scalar, float filling, const Floats& expected) {
    return traffic_of([&] { CHECK((x * scalar + full({3}, filling)).to_vector() == expected); }).up;
  };
  CHECK(uploads(2, 1, {3, 5, 7}) == 4 + 12);
  CHECK(uploads(2, 1, {3, 5, 7}) == 4 + 12);
  CHECK(uploads(2, 1, {3, 5, 7}) == 0);
  CHECK(uploads(3, 1, {4, 7, 10}) == 4);
  CHECK(uploads(2, 1.0000001F, {2 + 1.0000001F, 4 + 1.0000001F, 6 + 1.0000001F}) == 12);
}

TEST_CASE("DLPack gets a device's tensor in the host's memory, and gives one to it", "[devices]") {
  const Mock mock;
  DLManagedTensor* const managed = to_dlpack(vector_of({1, 2}).to(mock.device()) * 2);
  CHECK(managed->dl_tensor.device.device_type == kDLCPU);
  CHECK(static_cast<const float*>(managed->dl_tensor.data)[1] == 4);
  CHECK((from_dlpack(managed).to(mock.device()) + 1).to_vector() == Floats{3, 5});
}

TEST_CASE("an upload that is still queued keeps the host from reusing its source", "[devices]") {
  const Mock mock;
  Fn block;
  Parameter& weight = block.param("weight", {2});
  weight.set_data(vector_of({1, 2}));
  const Tensor copy = weight.data().detach().to(mock.device()) * 1;
  mark_step();
  Trainer trainer(block.collect_params(), "sgd", {{"learning_rate", 1}});
  {
    const autograd::Record recording;
    sum(weight.data()).backward();
  }
  trainer.step(1);
  CHECK(weight.data().to_vector() == Floats{0, 1});
  CHECK(copy.to_vector() == Floats{1, 2});

  // Nor does the device go on with its copy of a weight that the host has updated in place.
  CHECK((weight.data().to(mock.device()) * 1).to_vector() == Floats{0, 1});
  {
    const autograd::Record recording;
    sum(weight.data()).backward();
  }
  trainer.step(1);
  CHECK((weight.data().to(mock.device()) * 1).to_vector() == Floats{-1, 0});
}

TEST_CASE("an export for a device that is missing runs on the default kernels", "[devices]") {
  const Mock mock;
  const TempFolder folder;
  nn::HybridSequential net = seeded_mlp();
  const Tensor x = random::normal({2, 32});
  net.optimize_for(x, {.backend = mock.name() + ":1"});
  SymbolBlock present = folder.round_trip(net);
  CHECK(present(x).device() == mock.device(1));

  net.export_model(folder / "net");
  std::string json = read_file(folder / "net-symbol.json");
  json[json.find('1', json.find("device"))] = '7';
  write_file(folder / "net-symbol.json", json);
  const Warnings warnings;
  SymbolBlock missing =
      SymbolBlock::imports(folder / "net-symbol.json", {"data"}, folder / "net-0000.params");
  CHECK_THAT(warnings.messages.at(0), says(mock.name() + ":7' is not available"));
  CHECK(traffic_of([&] { CHECK_CLOSE(missing(x), seeded_mlp()(x)); }).launches == 0);
}

TEST_CASE("a partitioner of written operators can have devices too, and be verified", "[devices]") {
  bool skips = false;
  const CompileHook compile =
      launching_with([&](const mock::GraphRecipe& recipe, const Bindings& bindings) {
        if (!skips) recipe.launch(bindings);
      });
  Backend& backend = new_backend().set_devices(mock::find_devices);
  add_script(backend, {.supports = only({"FullyConnected"}), .compile = compile});
  nn::HybridSequential net = seeded_mlp();
  const Tensor x = random::normal({2, 32});
  const OptimizeFlags flags{.backend = backend.name(), .clear = true};
  CHECK(net.optimize_for(x, flags, {{"verify", true}}).subgraphs.size() == 2);
  CHECK(traffic_of([&] { CHECK_CLOSE(net(x), seeded_mlp()(x)); }).launches == 2);
  skips = true;
  CHECK_ERROR(net.optimize_for(x, flags, {{"verify", true}}), says("differs"));
}

TEST_CASE("threads share a block on a device, and its results", "[devices][threads]") {
  const Mock mock;
  nn::HybridSequential net = seeded_mlp();
  const Tensor x = random::normal({4, 32});
  const Tensor expected = net(x);
  net.hybridize({.backend = mock.name(), .static_alloc = true});
  const Tensor shared = net(x);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        wrong += relative_error(shared, expected) > 1e-5;
        for (int call = 0; call < 20; ++call) {
          wrong += relative_error(net(x + 0.0), expected) > 1e-5;
          seeded_mlp().to(mock.device());  // Its end takes the device's spare buffers.
        }
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("the mock device passes check_backend, and one that skips an output does not",
          "[devices]") {
  const testing::CheckReport report =
      testing::check_backend(Mock().name(), {.operator_variants = 1, .graphs = 3});
  CHECK(report.passed());
  CHECK(report.total.claimed == report.total.nodes);
  for (const auto aspect : {testing::Aspect::memory, testing::Aspect::reuse,
                            testing::Aspect::checks, testing::Aspect::overlap}) {
    CHECK(report.trials.at(aspect) > 0);
  }

  const auto first_problem = [](const Mock& mock) {
    const auto failures =
        testing::check_backend(mock.name(), {.operator_variants = 0, .graphs = 1}).failures;
    return failures.empty() ? "" : failures[0].problem;
  };
  CHECK_THAT(first_problem(Mock(launching_with([](const auto&, const Bindings&) {}))),
             says("left or read unwritten"));
  const auto spoiling = [](const std::function<mock::Memory(mock::Driver&, const Bindings&)>& of) {
    return Mock(launching_with([=](const mock::GraphRecipe& recipe, const Bindings& bindings) {
      recipe.launch(bindings);
      recipe.driver.enqueue([memory = of(recipe.driver, bindings)] {
        if (!memory->empty()) memory->back() ^= std::byte{1};
      });
    }));
  };
  CHECK_THAT(first_problem(spoiling([](mock::Driver& driver, const Bindings& bindings) {
               return driver.memory_of(bindings.inputs[0].data);
             })),
             says("overwrites input"));
  CHECK_THAT(first_problem(spoiling([](mock::Driver& driver, const Bindings& bindings) {
               return driver.memory_of(bindings.outputs[0].data);
             })),
             says("writes outside output 0"));
}

}  // namespace
}  // namespace parton::test
