#include "devices/on_mock.h"

namespace parton::test {
namespace {

enum class Way { cpu, lazy, lazy_unmarked, hybridized_lazily, own_backend, placed };

// A model with states, random numbers and checked ids, and all that trains it in one way.
struct DeviceTraining {
  DeviceTraining(const Mock& mock, Way way, const std::string& optimizer)
      : way(way),
        net(model()),
        trainer(net.collect_params(), optimizer, {{"learning_rate", 0.01}}) {
    if (way == Way::lazy || way == Way::lazy_unmarked || way == Way::hybridized_lazily) {
      device.emplace(mock.name());
    }
    if (way == Way::hybridized_lazily) net.hybridize();
    if (way == Way::own_backend) net.hybridize({.backend = mock.name()});
    if (way == Way::placed) net.to(mock.device());
  }

  static nn::HybridSequential model() {
    random::seed(5);
    nn::HybridSequential net;
    net.add(nn::Embedding(50, 8));
    net.add(nn::Dense(64, {.use_bias = false}));
    net.add(nn::BatchNorm());
    net.add(nn::Activation("tanh"));
    net.add(nn::Dropout(0.25));
    net.add(nn::Dense(4));
    net.initialize(init::Xavier());
    net(zeros({2, 6}));
    return net;
  }

  static Tensor whole_numbers(const Shape& shape, int limit) {
    std::vector<float> values = random::uniform(shape, 0, limit - 0.5).to_vector();
    for (float& value : values) value = std::floor(value);
    return Tensor::from(values, shape);
  }

  Tensor step(const Tensor& labels = whole_numbers({batch}, 4)) {
    const Tensor ids = whole_numbers({batch, 6}, 50);
    Tensor losses;
    {
      const autograd::Record recording;
      losses = loss::SoftmaxCrossEntropy()(net(ids), labels);
    }
    losses.backward();
    if (way != Way::lazy_unmarked) mark_step();
    trainer.step(batch);
    if (way != Way::lazy_unmarked) mark_step();
    return mean(losses);
  }

  static constexpr std::int64_t batch = 16;
  static constexpr std::int64_t batch_bytes = batch * 7 * 4;

  Way way;
  nn::HybridSequential net;
  Trainer trainer;
  std::optional<OnDevice> device;
};

TensorMap values_of_parameters(const Block& block) {
  TensorMap values;
  for (const auto& [path, parameter] : block.collect_params()) {
    values[path] = parameter->data().detach().to(Device("cpu"));
  }
  return values;
}

void check_parameters(const Block& block, const TensorMap& expected) {
  for (const auto& [path, value] : values_of_parameters(block)) {
    CAPTURE(path);
    CHECK(relative_error(value, expected.at(path)) < 1e-4);
  }
}

TEST_CASE("a training step uploads its batch, downloads what is read, and waits once for that",
          "[devices]") {
  const Way way = GENERATE(Way::lazy, Way::lazy_unmarked, Way::hybridized_lazily, Way::own_backend,
                           Way::placed);
  const std::string optimizer = GENERATE("sgd", "adam");
  CAPTURE(way, optimizer);
  const Mock mock;
  TensorMap expected;
  {
    DeviceTraining reference(mock, Way::cpu, optimizer);
    for (int step = 0; step < 9; ++step) reference.step();
    expected = values_of_parameters(reference.net);
  }
  DeviceTraining training(mock, way, optimizer);
  for (int step = 0; step < 5; ++step) training.step().item();
  const std::uintptr_t allocations = mock.driver().allocations;
  for (int step = 0; step < 3; ++step) {
    const Traffic traffic = traffic_of([&] { training.step().item(); });
    CHECK(traffic.up >= DeviceTraining::batch_bytes);
    CHECK(traffic.up <= DeviceTraining::batch_bytes + 64);
    CHECK(traffic.down == 4);
    CHECK(traffic.waits == 1);
    CHECK(traffic.fallbacks == 0);
    CHECK(traffic.launches <= 5);
  }
  CHECK(mock.driver().allocations == allocations);
  const Traffic unread = traffic_of([&] { training.step(); });
  CHECK(unread.down == 0);
  CHECK(unread.waits == 0);
  check_parameters(training.net, expected);
}

TEST_CASE("the updates of all parameters are one launch, in place unless a value is held",
          "[devices]") {
  int in_place = 0;
  const Mock mock(launching_with([&](const mock::GraphRecipe& recipe, const Bindings& bindings) {
    for (const TensorView& output : bindings.outputs) {
      in_place +=
          static_cast<int>(std::ranges::count(bindings.inputs, output.data, &TensorView::data));
    }
    recipe.launch(bindings);
  }));
  nn::HybridSequential net = seeded_mlp();
  const OnDevice device(mock.name());
  Trainer trainer(net.collect_params(), "adam");
  const auto update = [&] {
    {
      const autograd::Record recording;
      net(ones({2, 32})).backward();
    }
    mark_step();
    in_place = 0;
    return traffic_of([&] {
      trainer.step(2);
      mark_step();
    });
  };
  update();
  CHECK(update().launches == 1);
  CHECK(in_place == 4 * 3);

  const Tensor held = net.collect_params().at("1.bias").data();
  const Tensor copy = held * 1;
  update();
  CHECK(in_place == 4 * 3 - 1);
  CHECK_SAME(held, copy);
  CHECK(relative_error(net.collect_params().at("1.bias").data(), held) > 0);
}

TEST_CASE("a weight that is updated in place is not also bound as an equal scalar", "[devices]") {
  int aliased = 0;
  const Mock mock(launching_with([&](const mock::GraphRecipe& recipe, const Bindings& bindings) {
    for (const TensorView& output : bindings.outputs) {
      aliased += std::ranges::count(bindings.inputs, output.data, &TensorView::data) > 1;
    }
    recipe.launch(bindings);
  }));
  const OnDevice device(mock.name(), {{"exclude", "tanh"}});
  const Tensor x = vector_of({1, 2});
  (x * 7).to_vector();
  Fn block;
  Parameter& weight = block.param("weight", {});
  weight.set_data(Tensor::from(Floats{7}, {}));
  Trainer trainer(block.collect_params(), "sgd");
  {
    const autograd::Record recording;
    tanh(x * weight.data()).backward();
  }
  trainer.step(1);
  const Tensor sevenfold = weight.grad() * 0 + x * 7;
  CHECK(sevenfold.to_vector() == Floats{7, 14});
  CHECK(aliased == 0);
}

TEST_CASE("the weights and activations of a loop or a branch stay on a device", "[devices]") {
  const Mock mock;
  const bool loops = GENERATE(true, false);
  const auto train = [&](const std::string& backend, Traffic& last) {
    random::seed(2);
    Fn net;
    nn::Dense& inner = net.add("inner", nn::Dense(32, {.in_units = 32}));
    net.initialize(init::Xavier());
    net.body = [&](const Tensors& in) -> Tensors {
      const auto once = [&](const Tensors& x, const Tensors& states) {
        const Tensor state = tanh(inner(x[0] + states[0]));
        return LoopResult{{state}, {state}};
      };
      if (loops) return {square(foreach (once, in, {zeros({4, 32})}).outputs[0])};
      const Tensor x = sum(in[0], {0});
      return cond(
          max(x) > 0, [&] { return Tensors{inner(x)}; }, [&] { return Tensors{inner(-x)}; });
    };
    net.hybridize({.backend = backend});
    Trainer trainer(net.collect_params(), "sgd", {{"momentum", 0.9}});
    for (int step = 0; step < 5; ++step) {
      last = traffic_of([&] {
        Tensor loss;
        {
          const autograd::Record recording;
          loss = sum(net(random::normal({3, 4, 32})));
        }
        loss.backward();
        trainer.step(4);
        loss.item();
      });
    }
    return net.collect_params().at("inner.weight").data();
  };
  Traffic traffic{};
  const Tensor expected = train("", traffic);
  CHECK_CLOSE(train(mock.name(), traffic), expected);
  CHECK(traffic.up <= 3 * 4 * 32 * 4 + 64);
  CHECK(traffic.down == (loops ? 4 : 8));  // A branch reads its condition.
  CHECK(traffic.waits == (loops ? 1 : 2));
}

TEST_CASE("a bad label on a device is an error before it can reach the weights", "[devices]") {
  const Way way = GENERATE(Way::lazy, Way::hybridized_lazily, Way::own_backend);
  const bool was_computed_there = GENERATE(false, true);
  CAPTURE(way, was_computed_there);
  const Mock mock;
  DeviceTraining training(mock, way, "sgd");
  training.step();
  const Floats before = training.net.collect_params().at("5.weight").data().to_vector();
  Tensor labels = full({DeviceTraining::batch}, 4);
  if (was_computed_there) labels = labels.to(mock.device()) + 0.0;
  mark_step();
  CHECK_THROWS_AS(training.step(labels), InvalidValue);
  CHECK_ERROR(training.step(labels), says("a label is 4, but must be a whole number from 0 to 3"));
  CHECK(training.net.collect_params().at("5.weight").data().to_vector() == before);
  CHECK(std::isfinite(training.step().item()));
}

TEST_CASE("parameters and optimizer states on a device are saved, exported and resumed",
          "[devices]") {
  const Mock mock;
  const TempFolder folder;
  DeviceTraining training(mock, Way::own_backend, "adam");
  for (int step = 0; step < 3; ++step) training.step();
  training.net.save_parameters(folder / "net.params");
  training.trainer.save_checkpoint(folder / "checkpoint.npz");
  const Tensor ids = ones({2, 6});
  const Tensor scores = training.net(ids);
  CHECK_CLOSE(folder.round_trip(training.net)(ids), scores);
  training.step();
  const TensorMap expected = values_of_parameters(training.net);

  DeviceTraining on_cpu(mock, Way::cpu, "adam");
  on_cpu.net.load_parameters(folder / "net.params");
  CHECK_CLOSE(on_cpu.net(ids), scores);
  DeviceTraining resumed(mock, Way::lazy, "adam");
  resumed.trainer.load_checkpoint(folder / "checkpoint.npz");
  resumed.step();
  check_parameters(resumed.net, expected);
}

TEST_CASE("training goes on from a device to the CPU, and leaves the device alone", "[devices]") {
  const Mock mock;
  TensorMap expected;
  {
    DeviceTraining reference(mock, Way::cpu, "adam");
    for (int step = 0; step < 4; ++step) reference.step();
    expected = values_of_parameters(reference.net);
  }
  DeviceTraining training(mock, GENERATE(Way::lazy, Way::own_backend), "adam");
  for (int step = 0; step < 2; ++step) training.step();
  mark_step();
  training.device.reset();
  training.net.hybridize({.active = false});
  CHECK(traffic_of([&] { training.step(); }).launches == 0);
  CHECK(traffic_of([&] { training.step(); }).down == 0);
  check_parameters(training.net, expected);
}

TEST_CASE("the layers before a block on a device are trained on the CPU", "[devices]") {
  const Mock mock;
  nn::Dense front(32, {.in_units = 3});
  front.initialize();
  nn::HybridSequential back = seeded_mlp();
  const auto gradient = [&] {
    const autograd::Record recording;
    back(front(ones({2, 3}))).backward();
    return front.collect_params().at("weight").grad();
  };
  const Tensor expected = gradient();
  back.hybridize({.backend = mock.name()});
  CHECK(gradient().device() == Device("cpu"));
  CHECK(back.collect_params().at("0.weight").grad().device() == mock.device());
  CHECK_CLOSE(gradient(), expected);
}

}  // namespace
}  // namespace parton::test
