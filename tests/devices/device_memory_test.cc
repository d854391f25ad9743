#include "devices/on_mock.h"

namespace parton::test {
namespace {

// It keeps each weight negated, which it does on the device, and undoes that in each launch.
struct NegatingRecipe : mock::GraphRecipe {
  using GraphRecipe::GraphRecipe;

  static void negate(mock::Driver& driver, void* from, void* to) {
    driver.enqueue([from = driver.memory_of(from), to = driver.memory_of(to)] {
      *to = *from;
      for (std::size_t sign = 3; sign < to->size(); sign += 4) (*to)[sign] ^= std::byte{0x80};
    });
  }

  std::unique_ptr<Executable> prepare(const Tensors& weights) const override {
    auto executable = std::make_unique<NegatingRecipe>(*this);
    for (const Tensor& weight : weights) {
      const auto pack = [&] {
        return compute_on(driver, weight.spec(), {weight}, [&](const Bindings& bindings) {
          negate(driver, bindings.inputs[0].data, bindings.outputs[0].data);
        });
      };
      executable->packed.push_back(weight.defined() ? derive_once("negated", {weight}, pack)
                                                    : Tensor());
    }
    return executable;
  }

  Tensors packed_weights() const override { return packed; }

  void launch(const Bindings& bindings) const override {
    const auto flip = [&] {
      for (std::size_t i = 0; i < packed.size(); ++i) {
        if (packed[i].defined()) negate(driver, bindings.inputs[i].data, bindings.inputs[i].data);
      }
    };
    flip();
    GraphRecipe::launch(bindings);
    flip();
  }

  Tensors packed;
};

Mock packing_mock() {
  return Mock(
      [](const CompileRequest& request) { return std::make_unique<NegatingRecipe>(request); });
}

TEST_CASE("weights that are packed on a device are shared by all shapes", "[devices]") {
  const Mock mock = packing_mock();
  nn::HybridSequential reference = seeded_mlp();
  nn::HybridSequential net = seeded_mlp();
  net.hybridize({.backend = mock.name()});
  const Traffic traffic = traffic_of([&] {
    for (const std::int64_t batch : {1, 2, 3}) {
      const Tensor x = random::normal({batch, 32});
      CHECK_CLOSE(net(x), reference(x));
    }
  });
  CHECK(traffic.launches == 4 + 3);
  CHECK(traffic.up == weight_bytes(net) + 6 * 32 * 4);
  CHECK(traffic.down == 6 * 4 * 4);
}

TEST_CASE("freeing a block frees its memory on the device", "[devices]") {
  const Mock mock = GENERATE(true, false) ? packing_mock() : Mock();
  const bool is_lazy = GENERATE(true, false);
  const std::size_t elsewhere = memory_stats().device_bytes;
  std::optional<OnDevice> device;
  if (is_lazy) device.emplace(mock.name());
  {
    nn::HybridSequential net = seeded_mlp();
    if (!is_lazy) net.hybridize({.backend = mock.name(), .static_alloc = true});
    Trainer trainer(net.collect_params(), "adam");
    for (int step = 0; step < 3; ++step) {
      {
        const autograd::Record recording;
        net(ones({2, 32})).backward();
      }
      trainer.step(2);
      mark_step();
    }
    net(ones({5, 32})).to_vector();
    CHECK(std::cmp_greater(mock.driver().used, 3 * weight_bytes(net)));
    CHECK(memory_stats().device_bytes <= elsewhere + mock.driver().used);
    CHECK(memory_stats().device_bytes >= mock.driver().used);
  }
  CHECK(mock.driver().used == 0);
}

TEST_CASE("a recipe's tables are uploaded once, and leave the device with the block", "[devices]") {
  struct WithTable : mock::GraphRecipe {
    using GraphRecipe::GraphRecipe;
    std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
      return std::make_unique<WithTable>(*this);
    }
    Tensors packed_weights() const override { return {Tensor(), table}; }

    Tensor table = vector_of({1, 2, 3});
  };
  const Mock mock(
      [](const CompileRequest& request) { return std::make_unique<WithTable>(request); });
  {
    Fn block([](const Tensor& x) { return -x; });
    block.hybridize({.backend = mock.name()});
    CHECK(traffic_of([&] { block(vector_of({1})).item(); }).up == 4 + 12);
    CHECK(traffic_of([&] { block(vector_of({1})).item(); }).up == 4);
  }
  CHECK(mock.driver().used == 0);
}

TEST_CASE("a full device makes room from what other blocks have prepared", "[devices]") {
  const Mock mock = packing_mock();
  const Tensor x = random::normal({1, 32});
  const Tensor expected = seeded_mlp()(x);
  std::vector<nn::HybridSequential> nets;
  while (nets.size() < 4) nets.emplace_back(seeded_mlp()).hybridize({.backend = mock.name()});
  mock.driver().capacity = 5 * weight_bytes(nets[0]) / 2;
  for (int round = 0; round < 2; ++round) {
    for (nn::HybridSequential& net : nets) CHECK_CLOSE(net(x), expected);
  }
}

TEST_CASE("what cannot fit on a device is OutOfMemory, and the block still works", "[devices]") {
  const Mock mock;
  const bool is_lazy = GENERATE(true, false);
  nn::HybridSequential net = seeded_mlp();
  const Tensor small = random::normal({2, 32});
  const Tensor large = random::normal({500, 32});
  const Tensor expected = net(large);
  std::optional<OnDevice> device;
  is_lazy ? void(device.emplace(mock.name())) : net.hybridize({.backend = mock.name()});
  const Tensor unread = net(small);
  mark_step();

  mock.driver().capacity = 2 * weight_bytes(net);
  CHECK_THROWS_AS(net(large).to_vector(), OutOfMemory);
  CHECK_ERROR(net(large).to_vector(), says(mock.name()) && says("the mock device is full"));
  CHECK_THROWS_AS(large.to(mock.device()), OutOfMemory);
  CHECK_SAME(net(small), unread);
  mock.driver().capacity *= 10;
  CHECK_CLOSE(net(large), expected);
}

TEST_CASE("a step for which a device has no room can be made again", "[devices]") {
  const Mock mock;
  const auto trained = [&](bool starves) {
    nn::HybridSequential net = seeded_mlp();
    const OnDevice device(mock.name());
    Trainer trainer(net.collect_params(), "adam");
    for (int step = 0; step < 3; ++step) {
      {
        const autograd::Record recording;
        net(ones({2, 32})).backward();
      }
      mark_step();
      trainer.step(2);
      if (starves) {
        const std::size_t capacity = std::exchange(mock.driver().capacity, 0);
        seeded_mlp();  // Its end leaves no spare buffer.
        CHECK_THROWS_AS(mark_step(), OutOfMemory);
        mock.driver().capacity = capacity;
      }
      mark_step();
    }
    return net.collect_params().at("0.weight").data().to_vector();
  };
  CHECK(trained(true) == trained(false));
}

TEST_CASE("a lazy step that can never fit does not take the parameters with it", "[devices]") {
  const Mock mock;
  const bool marks = GENERATE(true, false);
  const auto trained = [&](const std::string& name) {
    nn::HybridSequential net = seeded_mlp();
    net.add(nn::BatchNorm());
    net.initialize();
    const OnDevice device(name);
    Trainer trainer(net.collect_params(), "sgd");
    for (const std::int64_t batch : {4, 4000, 4}) {
      Tensor y;
      {
        const autograd::Record recording;
        y = mean(exp(net(random::normal({batch, 32}))));
      }
      y.backward();
      if (!marks) trainer.step(1);
      if (batch > 4 && name != "cpu") {
        CHECK_THROWS_AS(mark_step(), OutOfMemory);
      } else {
        y.item();
      }
    }
    return net(ones({2, 32})).to(Device("cpu"));
  };
  mock.driver().capacity = 200'000;
  const Warnings warnings;
  CHECK_CLOSE(trained(mock.name()), trained("cpu"));
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0], says("ran on the CPU") && says("the mock device is full"));
}

TEST_CASE("an upload that is done holds nothing of a block that is freed", "[devices]") {
  const Mock mock;
  {
    nn::HybridSequential net = seeded_mlp();
    net.to(mock.device());
    mock.driver().record()->wait();
  }
  CHECK(mock.driver().used == 0);
}

TEST_CASE("batches and results that the host has too never fill a device", "[devices]") {
  const Mock mock;
  nn::HybridSequential net = seeded_mlp();
  nn::HybridSequential reference = seeded_mlp();
  net.hybridize({.backend = mock.name()});
  mock.driver().capacity = 2 * weight_bytes(net);
  Tensors kept;
  for (int batch = 0; batch < 100; ++batch) {
    const Tensor x = kept.emplace_back(random::normal({16, 32}));
    CHECK_CLOSE(kept.emplace_back(net(x)), reference(x));
  }
}

TEST_CASE("shapes that never recur leave a bounded number of spare buffers", "[devices]") {
  const Mock mock;
  Fn block([](const Tensor& x) { return x + 1; });
  block.hybridize({.backend = mock.name()});
  for (int length = 1000; length < 1100; ++length) block(zeros({length})).to_vector();
  CHECK(mock.driver().used <= 2 * 2 * 1100 * 4);
}

}  // namespace
}  // namespace parton::test
