// Calls while other threads change the weights, and in forked processes.
#include <atomic>
#include <chrono>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("a call keeps the weights that it began with", "[threads]") {
  const bool children_are_hybridized = GENERATE(false, true);
  nn::Sequential net;
  nn::Dense& first = net.add(nn::Dense(1, {.use_bias = false, .in_units = 1}));
  std::function<void()> meanwhile = [] {};
  net.add(nn::Lambda([&](const Tensor& x) { return std::thread(meanwhile).join(), x; }));
  nn::Dense& last = net.add(nn::Dense(1, {.use_bias = false, .in_units = 1}));
  net.initialize(init::Constant(3));
  const TempFolder folder;
  net.save_parameters(folder / "threes");
  net.initialize(init::Constant(2), true);
  net.hybridize({.active = children_are_hybridized});
  const Tensor x = ones({1, 1});

  meanwhile = [&] {
    net.load_parameters(folder / "threes");
    last(x);  // The newer weights are packed first.
  };
  CHECK(net(x).item() == 4);
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 1}});
  meanwhile = [&] {
    autograd::backward({first.weight().data(), last.weight().data()});
    trainer.step(1);
  };
  CHECK(net(x).item() == 9);
  meanwhile = [] {};
  CHECK(net(x).item() == 4);
}

TEST_CASE("every answer during loads belongs to one file", "[threads]") {
  nn::HybridSequential net;
  for (int layer = 0; layer < 12; ++layer)
    net.add(nn::Dense(1, {.use_bias = false, .in_units = 1}));
  const TempFolder folder;
  for (const int weight : {1, 2}) {
    net.initialize(init::Constant(weight), true);
    net.save_parameters(folder / std::to_string(weight));
  }
  in_every_mode(net, [&] {
    std::atomic<bool> is_done = false;
    std::thread loader([&] {
      for (int load = 0; !is_done; ++load)
        net.load_parameters(folder / std::to_string(load % 2 + 1));
    });
    int mixed = 0;
    for (int call = 0; call < 500; ++call) {
      const float y = net(ones({1, 1})).item();
      mixed += y != 1 && y != 4096 ? 1 : 0;
    }
    is_done = true;
    loader.join();
    CHECK(mixed == 0);
  });
}

// Two tasks that each wait for the other can only end on two threads.
bool has_two_threads() {
  std::atomic<int> arrived = 0;
  std::atomic<bool> have_met = true;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  parallel_for(2, 2, [&](std::int64_t /*task*/, int /*worker*/) {
    for (++arrived; arrived < 2 && have_met; std::this_thread::yield()) {
      have_met = have_met && std::chrono::steady_clock::now() < deadline;
    }
  });
  return have_met;
}

TEST_CASE("a forked child computes, on as many threads as its parent", "[fork]") {
  const ThreadCount threads(2);
  nn::Conv2D net(64, 3);
  net.initialize(init::One());
  const Tensor x = ones({2, 32, 30, 30});
  in_every_mode(net, [&] {
    const auto is_right = [&] { return relative_error(net(x), full({2, 64, 28, 28}, 288)) < 1e-5; };
    REQUIRE((is_right() && has_two_threads()));
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(is_right() && has_two_threads() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
    CHECK(is_right());
  });
}

}  // namespace
}  // namespace parton::test
