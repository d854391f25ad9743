// Each rank also trains alone on the whole batches, with a plain Trainer, and compares.
#include <parton/dist.h>

#include "devices/on_mock.h"

namespace parton::test {
namespace {

const Options momentum{{"learning_rate", 0.1}, {"momentum", 0.9}, {"wd", 0.01}};

nn::HybridSequential seeded_cnn(int seed) {
  random::seed(seed);
  nn::HybridSequential net;
  net.add(nn::Conv2D(4, 3, {.activation = "tanh"}));
  net.add(nn::AvgPool2D());
  net.add(nn::Dense(16, {.activation = "tanh"}));
  net.add(nn::Dense(3));
  net.initialize(init::Xavier());
  return net;
}

// In batches of 14, the shares are uneven, and the last batch has one sample: 5 steps an epoch.
data::Dataset seeded_samples(DType dtype = DType::float32) {
  random::seed(7);
  const Tensor images = cast(random::normal({57, 2, 6, 6}), dtype);
  return data::ArrayDataset({images, cast(floor(random::uniform({57}, 0, 3)), dtype)});
}

void backward_on(Block& net, const Tensors& batch) {
  Tensor losses;
  {
    const autograd::Record recording;
    losses = loss::SoftmaxCrossEntropy()(net(batch[0]), batch[1]);
  }
  losses.backward();
}

void train(Block& net, Trainer& trainer, const data::DataLoader& loader, int epochs) {
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (const Tensors& batch : loader) {
      backward_on(net, batch);
      mark_step();
      trainer.step(batch[0].shape()[0]);
      mark_step();
    }
  }
}

// Also checks that the ranks hold the very same values.
double largest_difference(const Block& net, const Block& reference) {
  double largest = 0;
  for (const auto& [path, parameter] : net.collect_params()) {
    CHECK_SAME(dist::broadcast(parameter->data()), parameter->data());
    const Tensor expected = reference.collect_params().at(path).data();
    largest = std::max(largest, max(abs(parameter->data() - expected)).item<double>());
  }
  return largest;
}

nn::HybridSequential trained_alone(const char* optimizer, const Options& settings, int epochs,
                                   const HybridizeFlags& flags = {.active = false}) {
  const data::DataLoader loader(seeded_samples(), 14, {.shuffle = true});
  nn::HybridSequential net = seeded_cnn(0);
  net.hybridize(flags);
  Trainer trainer(net.collect_params(), optimizer, settings);
  train(net, trainer, loader, epochs);
  return net;
}

// This rank's rows of a batch of two for each rank, or all of them.
Tensors rows_of(const Tensors& all, int rank) {
  return {slice_axis(all[0], 0, 2 * rank, 2 * rank + 2),
          slice_axis(all[1], 0, 2 * rank, 2 * rank + 2)};
}
Tensors batch_for_all() { return *data::DataLoader(seeded_samples(), 2 * dist::size()).begin(); }

TEST_CASE("ranks follow the single process for 20 steps, in every mode", "[dist]") {
  const std::string mode =
      GENERATE("eager", "hybridized", "partitioned", "lazy", "lazy hybridized");
  const std::size_t bucket_bytes = GENERATE(0, 200, 4 << 20);
  const bool uses_adam = bucket_bytes == 200;
  CAPTURE(mode, bucket_bytes);
  const char* const optimizer = uses_adam ? "adam" : "sgd";
  // The next test has Adam's default epsilon.
  const Options settings =
      uses_adam ? Options{{"learning_rate", 0.01}, {"epsilon", 1e-6}} : momentum;
  const OnDevice device(mode.starts_with("lazy") ? "hpu" : "cpu");
  const HybridizeFlags flags{.active = mode != "eager" && mode != "lazy",
                             .backend = mode == "partitioned" ? "hpu" : "",
                             .static_alloc = mode == "partitioned"};
  const nn::HybridSequential reference = trained_alone(optimizer, settings, 4, flags);

  const dist::DataLoader loader(seeded_samples(), 14, {.shuffle = true});
  nn::HybridSequential net = seeded_cnn(dist::rank());  // Deferred, and other on each rank.
  net.hybridize(flags);
  const Warnings warnings;
  const Metrics before = metrics();
  dist::Trainer trainer(net.collect_params(), optimizer, settings, {.bucket_bytes = bucket_bytes});
  train(net, trainer, loader, 4);
  const Metrics after = metrics();
  const bool ran_recipes = after.recipes_compiled + after.recipe_cache_hits >
                           before.recipes_compiled + before.recipe_cache_hits;
  CHECK(ran_recipes == (mode != "eager" && mode != "hybridized"));
  CHECK(trainer.num_updates() == 20);
  CHECK(trainer.last_step().samples == 1);
  CHECK(largest_difference(net, reference) <= 1e-5);
  CHECK(warnings.messages.empty());

  backward_on(net, rows_of(batch_for_all(), dist::rank()));
  trainer.step(2);
  const dist::StepReport step = trainer.last_step();
  if (dist::size() == 1) return;
  CHECK(step.buckets == (bucket_bytes == 0 ? 6 : bucket_bytes == 200 ? 3 : 1));
  CHECK(step.started_in_backward == step.buckets);
  CHECK(step.repeated == 0);
  CHECK(step.bytes == 4 * (4 * 2 * 9 + 4 + 16 * 16 + 16 + 3 * 16 + 3));
}

TEST_CASE("ranks whose parameters are on a device keep them there", "[dist]") {
  const Mock mock;
  const bool is_lazy = GENERATE(false, true);
  const nn::HybridSequential reference = trained_alone("sgd", momentum, 2);
  const Tensors batch = rows_of(batch_for_all(), dist::rank());
  const dist::DataLoader loader(seeded_samples(), 14, {.shuffle = true});
  const OnDevice device(is_lazy ? mock.name() : "cpu");
  nn::HybridSequential net = seeded_cnn(dist::rank());
  if (!is_lazy) net.hybridize({.backend = mock.name()});
  dist::Trainer trainer(net.collect_params(), "sgd", momentum, {.bucket_bytes = 200});
  train(net, trainer, loader, 2);
  CHECK(largest_difference(net, reference) <= 1e-5);

  // Only the gradients go down, and only their sums and the batch come up.
  const auto step = [&] {
    backward_on(net, batch);
    trainer.step(2);
    mark_step();
  };
  step();
  const Traffic traffic = traffic_of(step);
  const std::int64_t exchanged = dist::size() > 1 ? weight_bytes(net) : 0;
  CHECK(traffic.down == exchanged);
  CHECK(traffic.up <= exchanged + 100);
  CHECK(traffic.fallbacks == 0);
}

// This Adam magnifies float32's rounding until one process alone is 1.5e-5 from the exact weights.
TEST_CASE("in float64, ranks follow the single process to the last digits", "[dist]") {
  const bool hybridized = GENERATE(false, true);
  const Options settings{{"learning_rate", 0.01}};
  const auto precise_cnn = [&](int seed) {
    nn::HybridSequential net = seeded_cnn(seed);
    net(ones({1, 2, 6, 6}));
    net.cast(DType::float64);
    net.hybridize({.active = hybridized});
    return net;
  };
  const data::DataLoader whole(seeded_samples(DType::float64), 14, {.shuffle = true});
  nn::HybridSequential reference = precise_cnn(0);
  Trainer alone(reference.collect_params(), "adam", settings);
  train(reference, alone, whole, 4);

  const dist::DataLoader shared(seeded_samples(DType::float64), 14, {.shuffle = true});
  nn::HybridSequential net = precise_cnn(dist::rank());
  dist::Trainer trainer(net.collect_params(), "adam", settings, {.bucket_bytes = 200});
  train(net, trainer, shared, 4);
  CHECK(largest_difference(net, reference) <= 1e-12);
}

TEST_CASE("bf16 halves the bytes, and stays near", "[dist]") {
  const nn::HybridSequential reference = trained_alone("sgd", {{"learning_rate", 0.1}}, 4);
  const dist::DataLoader loader(seeded_samples(), 14, {.shuffle = true});
  nn::HybridSequential net = seeded_cnn(0);
  dist::Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0.1}}, {.bf16 = true});
  train(net, trainer, loader, 4);
  const double difference = largest_difference(net, reference);
  CHECK(difference <= 1e-2);
  if (dist::size() == 1) return;
  CHECK(difference > 1e-5);
  CHECK(trainer.last_step().bytes == 2 * (4 * 2 * 9 + 4 + 16 * 16 + 16 + 3 * 16 + 3));
}

TEST_CASE("a run resumes from rank 0's checkpoint with any number of ranks", "[dist]") {
  const nn::HybridSequential reference = trained_alone("adam", {}, 3);
  const TempFolder folder;  // Each rank has its own.
  const data::Dataset samples = seeded_samples();
  const data::DataLoader whole(samples, 14, {.shuffle = true});
  const dist::DataLoader shared(samples, 14, {.shuffle = true});
  {
    nn::HybridSequential net = seeded_cnn(0);
    Trainer alone(net.collect_params(), "adam");
    train(net, alone, whole, 1);
    if (dist::rank() == 0) alone.save_checkpoint(folder / "first");
  }
  {
    nn::HybridSequential net = seeded_cnn(9);
    dist::Trainer together(net.collect_params(), "adam", {{"learning_rate", dist::rank() + 1}});
    CHECK(together.learning_rate() == 1);
    CHECK_ERROR(together.load_checkpoint(folder / "missing"), says("missing: cannot open it"));
    together.load_checkpoint(folder / "first");
    CHECK(together.num_updates() == 5);
    train(net, together, shared, 1);
    together.save_checkpoint(folder / "second");
    CHECK(folder.files() == (dist::rank() == 0 ? Strings{"first", "second"} : Strings{}));
  }
  nn::HybridSequential net = seeded_cnn(9);
  if (dist::rank() == 0) {
    Trainer alone(net.collect_params(), "adam");
    alone.load_checkpoint(folder / "second");
    train(net, alone, whole, 1);
  }
  const dist::Trainer copier(net.collect_params(), "sgd");
  CHECK(largest_difference(net, reference) <= 1e-5);
}

TEST_CASE("ranks clip by the norm of the whole batch's gradient", "[dist]") {
  const Options settings{{"learning_rate", 0.1}, {"clip_global_norm", 0.125}};
  const Tensors batch = batch_for_all();
  nn::HybridSequential reference = seeded_cnn(0);
  Trainer alone(reference.collect_params(), "sgd", settings);
  backward_on(reference, batch);
  alone.step(batch[0].shape()[0]);
  REQUIRE(alone.gradient_norm().item() > 0.125);

  nn::HybridSequential net = seeded_cnn(0);
  dist::Trainer trainer(net.collect_params(), "sgd", settings);
  backward_on(net, rows_of(batch, dist::rank()));
  trainer.step(2);
  CHECK_CLOSE(trainer.gradient_norm(), alone.gradient_norm());
  CHECK(largest_difference(net, reference) <= 1e-6);
}

TEST_CASE("a frozen SyncBatchNorm keeps its statistics, and needs no other rank", "[dist]") {
  nn::SyncBatchNorm net({.epsilon = 0});
  net.initialize();
  net.hybridize({.active = GENERATE(false, true)});
  net.freeze();
  if (dist::rank() > 0) return;
  const Tensor x = random::normal({4, 2});
  const autograd::Record recording;
  CHECK_CLOSE(net(x), x);
  CHECK_SAME(net.collect_params().at("running_mean").data(), zeros({2}));
}

TEST_CASE("ranks that resume in mid-epoch end with the bits of an unbroken run", "[dist]") {
  const bool has_shards = GENERATE(false, true);
  const data::Dataset samples = seeded_samples().transform_first(
      {[](const Tensor& x) { return x + random::normal(x.shape(), 0, 0.1); }});
  const TempFolder folder;
  const auto run = [&](bool resumes) {
    dist::DataLoader loader = has_shards
                                  ? dist::DataLoader(dist::Shard{samples}, 14, {.shuffle = true})
                                  : dist::DataLoader(samples, 14, {.shuffle = true});
    nn::HybridSequential net = seeded_cnn(dist::rank());
    net.add(nn::Dropout(0.25));
    dist::Trainer trainer(net.collect_params(), "adam");
    if (resumes) trainer.load_checkpoint(folder / "run", loader);
    CHECK(loader.place().batches == (resumes ? 2 : 0));
    for (std::int64_t epoch = loader.place().epochs; epoch < 3; ++epoch) {
      for (const Tensors& batch : loader) {
        backward_on(net, batch);
        trainer.step(batch[0].shape()[0]);
        if (trainer.num_updates() == loader.size() + 2)
          trainer.save_checkpoint(folder / "run", loader);
      }
    }
    return net;
  };
  const nn::HybridSequential unbroken = run(false);
  CHECK(largest_difference(run(true), unbroken) == 0);
}

TEST_CASE("gradients may accumulate, be replaced, or be missing on some ranks", "[dist]") {
  const std::string habit = GENERATE("accumulate", "extra pass on rank 0", "idle last rank");
  CAPTURE(habit);
  const Tensors all = batch_for_all();
  const Tensors own = rows_of(all, dist::rank());
  nn::HybridSequential reference = seeded_cnn(0);
  nn::HybridSequential net = seeded_cnn(0);
  net.hybridize();
  net(all[0]);
  for (const Block* block : {&net, &reference}) {
    for (const auto& [path, parameter] : block->collect_params()) {
      if (habit == "accumulate") parameter->set_grad_req(GradReq::add);
    }
  }
  Trainer alone(reference.collect_params(), "sgd", momentum);
  dist::Trainer trainer(net.collect_params(), "sgd", momentum, {.bucket_bytes = 200});
  const int working = habit == "idle last rank" ? std::max(dist::size() - 1, 1) : dist::size();
  for (int step = 0; step < 4; ++step) {
    const int passes = habit == "accumulate" ? 3 : 1;
    if (habit == "extra pass on rank 0" && dist::rank() == 0 && step % 2 == 0)
      backward_on(net, all);
    for (int pass = 0; pass < passes; ++pass) {
      backward_on(reference,
                  {slice_axis(all[0], 0, 0, 2 * working), slice_axis(all[1], 0, 0, 2 * working)});
      if (dist::rank() < working) backward_on(net, own);
    }
    alone.step(2 * working * passes);
    trainer.step(dist::rank() < working ? 2 * passes : 0);
    for (const Block* block : {&net, &reference}) {
      for (const auto& [path, parameter] : block->collect_params()) parameter->zero_grad();
    }
  }
  CHECK(largest_difference(net, reference) <= 1e-5);
  CHECK(trainer.last_step().repeated == 0);
  if (dist::rank() == 0) backward_on(net, own);  // A round that the others never join.
}

TEST_CASE("a parameter that only some ranks use is updated, and one that none uses is not",
          "[dist]") {
  Fn net;
  Parameter& shared = net.param("shared", {1}, {.init = init::One()});
  Parameter& rare = net.param("rare", {-1}, {.init = init::One()});
  Parameter& unused = net.param("unused", {1}, {.init = init::One()});
  net.initialize();
  dist::Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 1}, {"wd", 0.5}});
  const bool uses_rare = dist::rank() == dist::size() - 1;
  if (uses_rare) rare.set_shape({1});
  {
    const autograd::Record recording;
    (uses_rare ? shared.data() + 4 * rare.data() : shared.data() * 1).backward();
  }
  trainer.step(1);
  CHECK(shared.data().item() == -0.5);
  CHECK_CLOSE(rare.data(), full({1}, 0.5 - 4.0 / dist::size()));
  CHECK(unused.data().item() == 1);
  CHECK_ERROR(trainer.step(1), says("no parameter has a new gradient"));
}

TEST_CASE("BatchNorm's statistics are averaged by the ranks' samples", "[dist]") {
  const HybridizeFlags flags = GENERATE(from_range(every_way()));
  nn::BatchNorm net;
  net.initialize();
  net.hybridize(flags);
  const Warnings warnings;
  dist::Trainer trainer(net.collect_params(), "sgd");
  const int rows = dist::rank() == 1 ? 0 : dist::rank() + 2;
  const Tensor x = full({rows, 1}, dist::rank() + 1);
  for (int step = 0; step < 2; ++step) {
    {
      const autograd::Record recording;
      net(x).backward();
    }
    trainer.step(rows);
  }
  CHECK_CLOSE(net.collect_params().at("running_mean").data(),
              mean(dist::allgather(x)) * (1 - 0.9 * 0.9));
  CHECK(warnings.messages.empty());
}

TEST_CASE("ranks with SyncBatchNorm follow one process with BatchNorm", "[dist]") {
  const std::string mode = GENERATE("eager", "hybridized", "partitioned", "lazy", "imported");
  CAPTURE(mode);
  const auto seeded_net = []<class Norm>() {
    random::seed(3);
    nn::HybridSequential net;
    net.add(nn::Conv2D(4, 3, {.use_bias = false}));
    net.add(Norm());
    net.add(nn::Activation("tanh"));
    net.add(Norm({.axis = 3}));
    net.add(nn::Dense(3));
    net.initialize(init::Xavier());
    net(ones({1, 2, 6, 6}));
    return net;
  };
  const data::Dataset samples = seeded_samples();
  nn::HybridSequential reference = seeded_net.operator()<nn::BatchNorm>();
  Trainer alone(reference.collect_params(), "sgd", momentum);
  train(reference, alone, data::DataLoader(samples, 14), 1);

  nn::HybridSequential built = seeded_net.operator()<nn::SyncBatchNorm>();
  built.hybridize(
      {.active = mode != "eager" && mode != "lazy", .backend = mode == "partitioned" ? "hpu" : ""});
  SymbolBlock imported = TempFolder().round_trip(built);
  HybridBlock& net = mode == "imported" ? static_cast<HybridBlock&>(imported) : built;
  const OnDevice device(mode == "lazy" ? "hpu" : "cpu");
  dist::Trainer trainer(net.collect_params(), "sgd", momentum);
  train(net, trainer, dist::DataLoader(samples, 14), 1);  // Some ranks' last share is empty.
  CHECK(largest_difference(net, reference) <= 1e-5);
}

TEST_CASE("the ranks' float16 gradients may sum to more than float16 holds", "[dist]") {
  Fn net;
  Parameter& weight = net.param("weight", {1}, {.init = init::Zero(), .dtype = DType::float16});
  net.initialize();
  dist::Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0x1p-15}});
  autograd::backward({weight.data()}, {.head_grads = {full({1}, 0x1p15, DType::float16)}});
  trainer.step(1);
  CHECK(weight.data().item() == -1);
}

TEST_CASE("an initializer that differs between ranks is overruled, with a warning", "[dist]") {
  nn::Dense net(1, {.use_bias = false});
  net.initialize(init::Constant(dist::rank() + 1));
  dist::Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 1}});
  {
    const autograd::Record recording;
    net(ones({1, 1})).backward();
  }
  const Warnings warnings;
  trainer.step(1);
  CHECK(net.collect_params().at("weight").data().item() == 0);
  CHECK(warnings.messages.size() == (dist::rank() == 0 ? 0 : 1));
}

TEST_CASE("ranks whose models differ get an error that names the first difference",
          "[dist][several]") {
  const bool is_odd_one = dist::rank() == dist::size() - 1;
  const std::string odd_one = "rank " + std::to_string(dist::size() - 1);
  const auto layers = [](const std::vector<int>& sizes) {
    nn::HybridSequential net;
    for (const int units : sizes) net.add(nn::Dense(units));
    net.initialize();
    return net;
  };
  const auto trainer_for = [](const Block& net) {
    return dist::Trainer(net.collect_params(), "sgd");
  };
  CHECK_ERROR(
      trainer_for(layers({4, is_odd_one ? 6 : 5, dist::rank() + 1})),
      says("parameter '1.weight' is float32 (5, -1) on rank 0, but float32 (6, -1) on " + odd_one));
  CHECK_ERROR(trainer_for(is_odd_one ? layers({4}) : layers({4, 4})),
              says("rank 0 has parameter '1.weight', but " + odd_one + " has not"));
  CHECK_ERROR(trainer_for(is_odd_one ? layers({4, 4}) : layers({4})),
              says(odd_one + " has parameter '1.weight', but rank 0 has not"));

  nn::HybridSequential net = layers({4});
  CHECK_ERROR(dist::Trainer(net.collect_params(), "sgd", {{"momentum", is_odd_one ? 0.5 : 0.9}}),
              says("momentum=0.9") && says("momentum=0.5"));
  dist::Trainer trainer = trainer_for(net);
  {
    const autograd::Record recording;
    net(ones({1, is_odd_one ? 3 : 2})).backward();
  }
  CHECK_ERROR(trainer.step(1), says("'0.weight' is float32 (4, 2) on rank 0, but float32 (4, 3)"));
  trainer.set_learning_rate(is_odd_one ? 0.5 : 0.25);
  CHECK_ERROR(trainer.step(1), says("step 1 at learning rate 0.25") && says("rate 0.5"));
  CHECK(trainer.num_updates() == 0);
}

}  // namespace
}  // namespace parton::test
