#include "devices/on_mock.h"

namespace parton::test {
namespace {

// While `fails` is set, its launches succeed, and their work fails on the device.
struct FailingMock {
  bool fails = false;
  Mock mock{launching_with([this](const mock::GraphRecipe& recipe, const Bindings& bindings) {
    if (fails) recipe.driver.enqueue([] { throw std::runtime_error("a bus error"); });
    recipe.launch(bindings);
  })};
};

TEST_CASE("a deferred error arrives at each read of what depends on it, and nowhere else",
          "[devices]") {
  FailingMock device;
  nn::HybridSequential net = seeded_mlp();
  const Tensor x = random::normal({2, 32});
  const Tensor expected = net(x);
  const std::string subgraph =
      net.optimize_for(x, {.backend = device.mock.name()}).subgraphs.at(0).name;

  device.fails = true;
  const Tensor lost = net(x);  // This launch also uploads the weights.
  device.fails = false;
  const Tensor derived = lost * 2;
  const Tensor later = net(x);
  CHECK_CLOSE(later, expected);
  for (const Tensor& tensor : {derived, lost, lost}) {
    CHECK_THROWS_AS(tensor.to_vector(), DeviceError);
    CHECK_ERROR(tensor.to_vector(),
                says("backend '" + device.mock.name()) && says(subgraph) && says("a bus error"));
  }
  CHECK_THROWS_AS((lost + 1).to_vector(), DeviceError);
  CHECK_THROWS_AS(lost.to(Device("cpu")), DeviceError);
  CHECK_NOTHROW(synchronize());
  CHECK_CLOSE(net(x), expected);
}

TEST_CASE("synchronize() throws an error that no read has thrown, once", "[devices]") {
  FailingMock device;
  device.fails = true;
  const Tensor read = vector_of({1, 2}).to(device.mock.device()) * 2;
  mark_step();
  const Tensor unread = vector_of({1}).to(device.mock.device()) * 2;
  mark_step();
  CHECK_THROWS_AS(read.to_vector(), DeviceError);
  CHECK_THROWS_AS(synchronize(), DeviceError);
  CHECK_NOTHROW(synchronize());
  CHECK_THROWS_AS(unread.item(), DeviceError);
}

TEST_CASE("a deferred error keeps its kind through an operator on the host", "[devices]") {
  FailingMock device;
  const OnDevice lazily(device.mock.name(), {{"exclude", "tanh"}});
  device.fails = true;
  const Tensor lost = vector_of({1}) * 2;
  mark_step();
  device.fails = false;
  const Tensor derived = tanh(lost) + 1;
  const Tensor unrelated = vector_of({3}) * 2;
  CHECK_THROWS_AS(derived.item(), DeviceError);
  CHECK_THROWS_AS(derived.item(), DeviceError);
  CHECK(unrelated.item() == 6);
}

TEST_CASE("weights that follow from a failed launch are never saved", "[devices]") {
  FailingMock device;
  const TempFolder folder;
  nn::HybridSequential net = seeded_mlp();
  net.save_parameters(folder / "net.params");
  const std::string good = read_file(folder / "net.params");
  const OnDevice lazily(device.mock.name());
  Trainer trainer(net.collect_params(), "sgd");
  for (const bool fails : {false, true, false}) {
    {
      const autograd::Record recording;
      net(ones({2, 32})).backward();
    }
    device.fails = fails;
    mark_step();
    device.fails = false;
    trainer.step(2);
    mark_step();
  }
  CHECK_ERROR(net.save_parameters(folder / "net.params"), says("a bus error"));
  CHECK_THROWS_AS(net.save_parameters(folder / "net.npz"), DeviceError);
  CHECK(read_file(folder / "net.params") == good);
  CHECK(folder.files() == Strings{"net.params"});
  net.load_parameters(folder / "net.params");
  CHECK_CLOSE(net(ones({2, 32})), seeded_mlp()(ones({2, 32})));
}

TEST_CASE("a launch that a device refuses at once loses nothing", "[devices]") {
  bool refuses = true;
  const Mock mock(launching_with([&](const mock::GraphRecipe& recipe, const Bindings& bindings) {
    if (refuses) throw std::runtime_error("the queue is closed");
    recipe.launch(bindings);
  }));
  const Tensor y = vector_of({1, 2}).to(mock.device()) * 2;
  CHECK_THROWS_AS(y.to_vector(), DeviceError);
  refuses = false;
  CHECK(y.to_vector() == Floats{2, 4});
}

TEST_CASE("a program that never reads does not queue work without limit", "[devices]") {
  const Mock mock;
  Fn block([](const Tensor& x) { return x + 1; });
  block.hybridize({.backend = mock.name()});
  Tensor count = vector_of({0});
  const Traffic traffic = traffic_of([&] {
    for (int call = 0; call < 5000; ++call) count = block(count);
  });
  CHECK(traffic.waits == 1);
  CHECK(count.item() == 5000);
}

}  // namespace
}  // namespace parton::test
