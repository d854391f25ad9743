// Whole training steps on the device.
#include "opencl/on_opencl.h"

namespace parton::test {
namespace {

constexpr int batch_size = 8;

nn::HybridSequential cnn_with_dropout() {
  nn::HybridSequential net;
  net.add(nn::Conv2D(6, 3, {.padding = 1, .use_bias = false}));
  net.add(nn::BatchNorm());
  net.add(nn::Activation("relu"));
  net.add(nn::MaxPool2D(2));
  net.add(nn::Dropout(0.25));
  net.add(nn::Dense(10));
  net.initialize(init::Xavier());
  return net;
}

// The same batches, weights and dropout masks each time.
class TrainingRun {
 public:
  TrainingRun(const std::string& optimizer, const HybridizeFlags& flags)
      : net_((random::seed(1), cnn_with_dropout())),
        trainer_(net_.collect_params(), optimizer, {{"learning_rate", 0.01}}) {
    net_.hybridize(flags);
  }

  // Its only read is that of the loss.
  float step() {
    Floats pixels(batch_size * 3 * 8 * 8);
    Floats classes(batch_size);
    for (float& pixel : pixels) pixel = std::sin(static_cast<float>(++drawn_ * 7 % 1000));
    for (float& label : classes) label = static_cast<float>(++drawn_ * 7 % 10);
    batch_bytes = sizeof(float) * (pixels.size() + classes.size());
    Tensor losses;
    {
      const autograd::Record recording;
      losses =
          cross_entropy_(net_(Tensor::from(pixels, {batch_size, 3, 8, 8})), vector_of(classes));
    }
    losses.backward();
    mark_step();
    trainer_.step(batch_size);
    mark_step();
    return mean(losses).item();
  }

  std::int64_t batch_bytes = 0;

 private:
  nn::HybridSequential net_;
  Trainer trainer_;
  loss::SoftmaxCrossEntropy cross_entropy_;
  int drawn_ = 0;
};

TEST_CASE("a steady training step uploads its batch, and downloads its loss") {
  opencl_device();
  const bool is_lazy = GENERATE(true, false);
  CAPTURE(is_lazy);
  TrainingRun on_cpu("adam", {.active = false});
  Floats expected(6);
  for (float& loss : expected) loss = on_cpu.step();

  const OnDevice device(is_lazy ? "opencl" : "cpu");
  TrainingRun run("adam",
                  is_lazy ? HybridizeFlags{.active = false} : HybridizeFlags{.backend = "opencl"});
  for (std::size_t step = 0; step < expected.size(); ++step) {
    CAPTURE(step);
    const Metrics before = metrics();
    CHECK(std::abs(run.step() - expected[step]) <= 1e-4 * expected[step]);
    const Metrics after = metrics();
    if (step < 3) continue;
    CHECK(after.cpu_fallbacks == before.cpu_fallbacks);
    CHECK(after.recipes_compiled == before.recipes_compiled);
    // Besides the batch, dropout's key and the optimizer's rates go up. With the loss, the truth
    // values of its check of the labels come down. The weights take 4.6 kB.
    CHECK(after.bytes_to_device - before.bytes_to_device >= run.batch_bytes);
    CHECK(after.bytes_to_device - before.bytes_to_device <= run.batch_bytes + 256);
    CHECK(after.bytes_from_device - before.bytes_from_device <= 4 + batch_size);
    CHECK(after.device_waits - before.device_waits <= 1);
  }
}

TEST_CASE("an optimizer updates a parameter and its states in one kernel, in place", "[kernels]") {
  opencl_device();
  const std::string optimizer = GENERATE("sgd", "nag", "adam", "adamw", "rmsprop", "adagrad");
  CAPTURE(optimizer);
  Options settings{{"learning_rate", 0.125}, {"wd", 0.01}, {"clip_gradient", 1}};
  if (optimizer == "sgd" || optimizer == "nag") settings.set("momentum", 0.9);
  constexpr int count = 300;
  // Gives the weights after three steps. `watch` runs the updates.
  const auto train = [&](FunctionRef<void(int, FunctionRef<void()>)> watch) {
    random::seed(1);
    nn::Dense layer(count, {.use_bias = false});
    layer.initialize(init::Xavier());
    Trainer trainer(layer.collect_params(), optimizer, settings);
    for (int step = 0; step < 3; ++step) {
      {
        const autograd::Record recording;
        square(layer(Tensor::from(Floats{2}, {1, 1}))).backward();
      }
      mark_step();
      watch(step, [&] {
        trainer.step(1);
        mark_step();
      });
    }
    return layer.collect_params().at("weight").data();
  };
  const Tensor expected = train([](int /*step*/, FunctionRef<void()> update) { update(); });

  const OnDevice device("opencl", {{"strict", true}});
  const Tensor actual = train([](int step, FunctionRef<void()> update) {
    if (step < 2) {
      const std::size_t held = memory_stats().device_bytes;
      update();
      if (step == 1) CHECK(memory_stats().device_bytes < held + count * sizeof(float));
      return;
    }
    const profiler::Report report = profiler::profile(update, {.warmup = 0, .runs = 1});
    CHECK(std::ranges::count(report.rows, "elementwise", &profiler::Row::algorithm) == 1);
  });
  CHECK_CLOSE(actual, expected);
}

}  // namespace
}  // namespace parton::test
