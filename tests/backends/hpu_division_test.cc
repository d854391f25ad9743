// How hpu divides its work among many threads.
#include <parton/zoo.h>

#include "backends/on_hpu.h"

namespace parton::test {
namespace {

struct Job {
  std::int64_t tasks;
  int workers;
};

// Runs the tasks backwards on this thread, each as another worker than the last.
std::vector<Job> jobs_on(int threads, FunctionRef<void()> work) {
  const ThreadCount limit(threads);
  std::vector<Job> jobs;
  const auto schedule = [&](std::int64_t count, int workers, ParallelTask task) {
    jobs.push_back({count, workers});
    while (count-- > 0) task(count, static_cast<int>(count % workers));
  };
  with_scheduler(schedule, [&] {
    work();
    jobs.clear();  // Those of packing.
    work();
  });
  return jobs;
}

int most_workers(const std::vector<Job>& jobs) {
  return jobs.empty() ? 1 : std::ranges::max(jobs, {}, &Job::workers).workers;
}

TEST_CASE("networks give the same bits on 1 to 64 threads", "[hpu]") {
  NEEDS_BACKEND("hpu");
  zoo::ImageClassifier net = GENERATE(true, false) ? zoo::resnet(50, {.classes = 10, .width = 16})
                                                   : zoo::mobilenet_v2(0.5, 10);
  const Tensor x = random::normal({1, 3, 112, 96});
  randomize(net, x);
  run_on_hpu(net, {x});
  const Tensor expected = net(x);
  for (const int threads : {7, 16, 64}) {
    CAPTURE(threads);
    CHECK(most_workers(jobs_on(threads, [&] { CHECK_SAME(net(x), expected); })) > 3);
  }
}

TEST_CASE("gradients have the same bits on 1 to 64 threads", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net;
  net.add(nn::Conv2D(24, 5, {.padding = 2}));
  net.add(nn::BatchNorm());
  net.add(nn::Conv2D(70, 3, {.strides = 2}));
  net.add(nn::Dense(30));
  const Tensor x = random::normal({8, 3, 40, 40});
  randomize(net, x);
  net.hybridize({.backend = "hpu", .static_alloc = true}, {{"strict", true}});
  Tensors gradients;
  const auto differentiate = [&] {
    const autograd::Record recording;
    tanh(net(x)).backward();
    gradients.clear();
    for (const auto& [path, parameter] : net.collect_params()) {
      if (parameter->is_differentiable()) gradients.push_back(parameter->grad());
    }
  };
  jobs_on(1, differentiate);
  const Tensors expected = gradients;
  for (const int threads : {5, 64}) {
    CHECK(most_workers(jobs_on(threads, differentiate)) > 3);
    for (std::size_t i = 0; i < expected.size(); ++i) CHECK_SAME(gradients[i], expected[i]);
  }
}

TEST_CASE("a small image with many filters has work for 16 threads", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::Conv2D net(256, GENERATE(1, 3), {.padding = 1});
  const Tensor x = random::normal({1, 256, 14, 14});
  randomize(net, x);
  run_on_hpu(net, {x});
  const Tensor expected = net(x);
  CHECK(most_workers(jobs_on(16, [&] { CHECK_SAME(net(x), expected); })) == 16);
}

TEST_CASE("the number of threads follows the size of the work", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) { return Tensors{dot(in[0], in[1])}; });
  net.hybridize({.backend = "hpu"}, {{"strict", true}});
  const auto workers_for = [&](std::int64_t rows) {
    const Tensors inputs{ones({rows, 64}), ones({64, 64})};
    return most_workers(jobs_on(64, [&] { CHECK_SAME(net(inputs)[0], full({rows, 64}, 64)); }));
  };
  CHECK(workers_for(4) == 1);
  CHECK(workers_for(200) > 2);
  CHECK(workers_for(200) < 32);
  CHECK(workers_for(20000) == 64);
}

TEST_CASE("an inverted bottleneck keeps a pipeline on 64 threads", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net;
  net.add(nn::Conv2D(144, 1, {.activation = "relu"}));
  net.add(nn::Conv2D(144, 3, {.padding = 1, .groups = 144, .activation = "relu"}));
  net.add(nn::Conv2D(24, 1));
  const Tensor x = random::normal({1, 24, 56, 56});
  randomize(net, x);
  const ThreadCount limit(64);
  CHECK_THAT(printed(net.optimize_for(x, {.backend = "hpu"})), says("pipeline of"));
}

TEST_CASE("products of one input are one kernel, unless one needs the other", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const bool is_gated = GENERATE(false, true);
  Fn net;
  nn::Dense& first = net.add("first", nn::Dense(200, {.activation = "relu"}));
  nn::Dense& second = net.add("second", nn::Dense(200));
  nn::Dense& third = net.add("third", nn::Dense(7));
  net.body = [&](const Tensors& x) {
    const Tensor gate = softmax(first(x[0]));
    const Tensor value = second(x[0]);
    return Tensors{concat({gate, is_gated ? value * gate : value, third(x[0])})};
  };
  const Tensor x = random::normal({33, 100});
  net.initialize(init::Xavier());
  CHECK(run_on_hpu(net, {x}) ==
        (is_gated ? Strings{"dense + relu, beside dense", "softmax", "dense + multiply"}
                  : Strings{"dense + relu, beside dense, beside dense", "softmax"}));
}

}  // namespace
}  // namespace parton::test
