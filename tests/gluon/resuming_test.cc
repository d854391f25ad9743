// A loader's place in a checkpoint.
#include "support/support.h"

namespace parton::test {
namespace {

// Everything in it draws random numbers, even what follows each epoch. An epoch has 4 steps.
struct ResumableRun {
  explicit ResumableRun(int prefetch = 2, std::int64_t batch_size = 3)
      : loader(noisy_samples(), batch_size, {.shuffle = true, .prefetch = prefetch}),
        net(model()),
        trainer(net.collect_params(), "adam", {{"clip_global_norm", 0.5}}) {}

  static data::Dataset noisy_samples() {
    return data::ArrayDataset({reshape(sin(arange(0, 22)), {11, 2}), floor(arange(0, 11) / 4)})
        .transform_first({[](const Tensor& x) { return x + random::normal(x.shape(), 0, 0.1); }});
  }

  static nn::HybridSequential model() {
    nn::HybridSequential layers;
    layers.add(nn::Dense(8));
    layers.add(nn::BatchNorm());
    layers.add(nn::Dropout(0.25));
    layers.add(nn::Dense(3));
    layers.initialize();
    layers.hybridize();
    return layers;
  }

  // Calls `pause` after each step and after each epoch, and returns the last predictions.
  Tensor finish(const std::function<void()>& pause = [] {}) {
    for (std::int64_t epoch = loader.place().epochs; epoch < 3; ++epoch) {
      for (const Tensors& batch : loader) {
        {
          const autograd::Record recording;
          loss::SoftmaxCrossEntropy()(net(batch[0]), batch[1]).backward();
        }
        trainer.step(batch[0].shape()[0]);
        pause();
      }
      for (const Tensors& batch : data::DataLoader(noisy_samples(), 11)) net(batch[0]);
      pause();
    }
    return net(ones({1, 2}));
  }

  data::DataLoader loader;
  nn::HybridSequential net;
  Trainer trainer;
};

TEST_CASE("a run resumes with the same bits after any step and any epoch", "[resuming]") {
  const TempFolder folder;
  ResumableRun unbroken(GENERATE(0, 3));
  int saved = 0;
  const Tensor expected = unbroken.finish(
      [&] { unbroken.trainer.save_checkpoint(folder / std::to_string(saved++), unbroken.loader); });
  REQUIRE(saved == 15);
  for (int i = 0; i < saved; ++i) {
    CAPTURE(i);
    random::seed(i);
    ResumableRun resumed;
    resumed.trainer.load_checkpoint(folder / std::to_string(i), resumed.loader);
    resumed.trainer.save_checkpoint(folder / "again", resumed.loader);
    CHECK(read_file(folder / "again") == read_file(folder / std::to_string(i)));
    CHECK_SAME(resumed.finish(), expected);
    CHECK(resumed.trainer.num_updates() == 12);
  }
}

TEST_CASE("a loop that is left early keeps its place, but the next one starts anew", "[resuming]") {
  const auto numbers = [] {
    return data::DataLoader(data::ArrayDataset({arange(0, 6)}), 2, {.shuffle = true});
  };
  const data::DataLoader loader = numbers();
  Floats seen = (*loader.begin())[0].to_vector();
  CHECK(loader.place().batches == 1);

  data::DataLoader other = numbers();
  other.set_place(loader.place());
  for (const Tensors& batch : other) {
    for (const float number : batch[0].to_vector()) seen.push_back(number);
  }
  CHECK_SAME(sort(vector_of(seen)), arange(0, 6));

  int batches = 0;
  for (auto batch = loader.begin(); batch != data::DataLoader::end(); ++batch) ++batches;
  CHECK(batches == 3);
  CHECK(loader.place().epochs == 1);
}

TEST_CASE("a place that does not fit is refused, and changes nothing", "[resuming]") {
  const TempFolder folder;
  ResumableRun first;
  first.finish([&] {
    if (first.trainer.num_updates() == 2)
      first.trainer.save_checkpoint(folder / "mid", first.loader);
  });
  first.trainer.save_checkpoint(folder / "end", first.loader);
  first.trainer.save_checkpoint(folder / "plain");

  ResumableRun other(2, 4);
  CHECK_ERROR(other.trainer.load_checkpoint(folder / "mid", other.loader),
              says("mid") && says("batch size"));
  CHECK_ERROR(other.trainer.load_checkpoint(folder / "plain", other.loader),
              says("saved without a loader"));
  CHECK_ERROR(
      Trainer(other.net.collect_params(), "sgd").load_checkpoint(folder / "end", other.loader),
      says("trainer:updates:sgd"));
  CHECK_ERROR(other.loader.set_place({.batches = 4, .batching = other.loader.place().batching}),
              says("a loader of 3 batches has no place"));
  CHECK(other.trainer.num_updates() == 0);
  CHECK(other.loader.place().epochs == 0);

  other.trainer.load_checkpoint(folder / "mid");
  CHECK(other.trainer.num_updates() == 2);
  other.trainer.load_checkpoint(folder / "end", other.loader);  // Between epochs, any loader fits.
  CHECK(other.loader.place().epochs == 3);
}

}  // namespace
}  // namespace parton::test
