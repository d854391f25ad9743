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

TEST_CASE("Adam updates a parameter and both its states in one kernel, in place", "[kernels]") {
  opencl_device();
  constexpr int count = 3000;
  const OnDevice device("opencl");
  nn::Dense layer(count, {.use_bias = false});
  layer.initialize(init::Constant(1));
  Trainer trainer(layer.collect_params(), "adam", {{"learning_rate", 0.125}});
  const auto differentiate = [&] {
    const autograd::Record recording;
    layer(Tensor::from(Floats{2}, {1, 1})).backward();
    mark_step();
  };
  const auto update = [&] {
    trainer.step(1);
    mark_step();
  };
  differentiate();
  update();
  differentiate();
  const std::size_t held = memory_stats().device_bytes;
  update();
  CHECK(memory_stats().device_bytes < held + count * sizeof(float));
  differentiate();
  const profiler::Report report = profiler::profile(update, {.warmup = 0, .runs = 1});
  CHECK(std::ranges::count(report.rows, "elementwise", &profiler::Row::algorithm) == 1);
  // While the gradient stays the same, each step is as long as the rate.
  check_elements(layer.collect_params().at("weight").data(), full({count, 1}, 0.625), 1e-4);
}

}  // namespace
}  // namespace parton::test
