// Times a training step of a small CNN eagerly, hybridized and in lazy mode, by turns.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include <parton/parton.h>

namespace {

using namespace parton;

struct Way {
  const char* name;
  const char* device;
  Options options{};
  HybridizeFlags flags{.active = false};
  std::vector<double> turns{};
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double milliseconds_for_a_step(const Way& way) {
  constexpr int batch = 64;
  load_module(way.device, way.options);
  nn::HybridSequential net;
  for (const int channels : {16, 32}) {
    net.add(nn::Conv2D(channels, {3, 3}, {.padding = {1, 1}, .activation = "relu"}));
    net.add(nn::MaxPool2D());
  }
  net.add(nn::Dense(64, {.activation = "relu"}));
  net.add(nn::Dense(10));
  net.initialize(init::Xavier());
  net.hybridize(way.flags);
  loss::SoftmaxCrossEntropy cross_entropy;
  Trainer trainer(net.collect_params(), "sgd", {{"momentum", 0.9}});
  const Tensor images = random::normal({batch, 1, 28, 28});
  const Tensor labels = floor(random::uniform({batch}, 0, 10));

  std::vector<double> steps;
  for (int step = 0; step < 40; ++step) {
    const auto start = std::chrono::steady_clock::now();
    Tensor losses;
    {
      const autograd::Record recording;
      losses = cross_entropy(net(images), labels);
    }
    losses.backward();
    mark_step();
    trainer.step(batch);
    mark_step();
    steps.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  return median(steps);
}

}  // namespace

int main() {
  std::vector<Way> ways{{"hybridized on hpu",
                         "cpu",
                         {},
                         {.backend = "hpu", .static_alloc = true, .static_shape = true}},
                        {"eager on the CPU", "cpu"},
                        {"eager on hpu", "hpu", {{"lazy", false}}},
                        {"lazy", "hpu"},
                        {"lazy in bfloat16", "hpu", {{"bf16", true}}}};
  for (int turn = 0; turn < 5; ++turn) {
    for (Way& way : ways) way.turns.push_back(milliseconds_for_a_step(way));
  }
  std::printf("| way | step, ms | time over hybridized |\n| --- | --- | --- |\n");
  for (const Way& way : ways) {
    const auto [least, most] = std::ranges::minmax(way.turns);
    std::printf("| %s | %.2f (%.2f to %.2f) | %.2f |\n", way.name, median(way.turns), least, most,
                median(way.turns) / median(ways[0].turns));
  }
}
