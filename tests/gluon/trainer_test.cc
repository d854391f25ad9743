#include <cmath>
#include <thread>

#include "support/mxnet_answers.h"
#include "support/support.h"

namespace parton::test {
namespace {

double train_step(Block& net, Trainer& trainer, const Tensor& x, const Tensor& labels) {
  Tensor losses;
  {
    const autograd::Record recording;
    losses = loss::SoftmaxCrossEntropy()(net(x), labels);
  }
  losses.backward();
  trainer.step(x.shape()[0]);
  return mean(losses).item<double>();
}

// How far the losses stray from MXNet's.
double follow(const MxnetRun& run, Block& net, const std::string& last_layer) {
  const NamedTensors batches = load_tensors(fixture("mxnet/batches.params"));
  const data::Dataset steps = data::ArrayDataset({batches[0].value, batches[1].value});
  net.collect_params().at(last_layer + "bias").set_lr_mult(2);
  net.collect_params().at(last_layer + "weight").set_wd_mult(3);
  Trainer trainer(net.collect_params(), run.optimizer, run.settings);
  std::vector<double> errors;
  for (std::int64_t step = 0; step < std::ssize(run.losses); ++step) {
    errors.push_back(train_step(net, trainer, steps[step % 4][0], steps[step % 4][1]) -
                     run.losses[step]);
  }
  return max(abs(Tensor::from(errors, {20}))).item<double>();
}

TEST_CASE("each optimizer follows MXNet's losses, under every combination of flags", "[training]") {
  REQUIRE(mxnet_runs().size() == 6);
  for (const MxnetRun& run : mxnet_runs()) {
    CAPTURE(run.optimizer, to_string(run.settings));
    for (const HybridizeFlags& flags : every_way()) {
      nn::HybridSequential net = fixture_net();
      net.hybridize(flags);
      CHECK(follow(run, net, "5.") <= 1e-4);
    }
  }
}

TEST_CASE("an imported model is fine-tuned, partitioned or not", "[training]") {
  const std::string folder = GENERATE("mxnet", "v0.1");
  const Warnings if_hpu_is_not_built;
  SymbolBlock net = SymbolBlock::imports(fixture(folder + "/net-symbol.json"), {"data"},
                                         fixture(folder + "/net-0000.params"));
  CHECK(follow(mxnet_runs()[1], net, "dense0_") <= 1e-4);
}

TEST_CASE("losses give Gluon's values", "[training]") {
  TensorMap t;
  for (const auto& [name, value] : load_tensors(fixture("mxnet/losses.params"))) t[name] = value;
  const bool hybridized = GENERATE(false, true);
  const auto check = [&](const char* name, loss::Loss&& loss, const Tensors& inputs) {
    CAPTURE(name);
    loss.hybridize({.active = hybridized});
    CHECK_CLOSE(loss(inputs)[0], t.at(name));
  };
  const Tensor shares = softmax(t["b"]);
  check("l1", loss::L1(), {t["a"], t["b"]});
  check("l2", loss::L2(3), {t["a"], t["b"], t["weights"]});
  check("huber", loss::Huber(0.7), {t["a"], t["b"]});
  check("softmax", loss::SoftmaxCrossEntropy(), {t["a"], t["classes"], t["weights"]});
  check("softmax_dense", loss::SoftmaxCrossEntropy({.sparse_label = false}), {t["a"], shares});
  check("sigmoid", loss::SigmoidBinaryCrossEntropy(), {t["a"], shares});
  check("from_sigmoid", loss::SigmoidBinaryCrossEntropy({.from_sigmoid = true}),
        {sigmoid(t["a"]), shares});
  check("kl", loss::KLDiv({.from_logits = false}), {t["a"], shares});
  check("hinge", loss::Hinge(), {t["a"], sign(t["b"])});
  check("triplet", loss::Triplet(), {t["a"], t["b"], t["c"]});
  check("cosine", loss::CosineEmbedding(-0.9), {t["a"], t["b"], t["signs"]});
}

TEST_CASE("weights that would enlarge a loss are refused", "[training]") {
  loss::SoftmaxCrossEntropy loss;
  loss.hybridize({.active = GENERATE(false, true)});
  CHECK_ERROR(loss({ones({3, 2}), zeros({3}), vector_of({1, 2, 3})}),
              says("the weights have shape (3,), but must broadcast to the losses' shape (3, 1)"));
}

TEST_CASE("metrics average over all updates", "[training]") {
  const Tensor scores = Tensor::from(Floats{0.5F, 0.25F, 0.125F, 0.5F, 0.25F, 0.125F}, {2, 3});
  const auto measure = [&](metric::Metric&& metric, const Tensor& predictions) {
    CHECK(std::isnan(metric.get()));
    metric.update(vector_of({0, 1}), predictions);
    metric.update(vector_of({2}), slice_axis(predictions, 0, 0, 1));
    return metric.get();
  };
  CHECK(measure(metric::Accuracy(), scores) == 1.0 / 3);
  CHECK(measure(metric::TopKAccuracy(2), scores) == 2.0 / 3);
  CHECK(std::abs(measure(metric::CrossEntropy(), scores) - std::log(4)) < 1e-9);
  CHECK(measure(metric::MAE(), vector_of({3, 1})) == 4.0 / 3);
  CHECK(measure(metric::RMSE(), vector_of({3, 1})) == std::sqrt(10.0 / 3));
}

TEST_CASE("schedules scale the learning rate", "[training]") {
  CHECK(schedule::Factor(10, 0.5)(10) == 1);
  CHECK(schedule::Factor(10, 0.5)(21) == 0.25);
  CHECK(schedule::MultiFactor({2, 5}, 0.5)(5) == 0.5);
  CHECK(schedule::Poly(4, 2, 0.5)(2) == 0.625);
  CHECK(std::abs(schedule::Cosine(10)(5) - 0.5) < 1e-12);
  CHECK(schedule::Cosine(10, 0.25)(99) == 0.25);

  nn::Dense net(1, {.use_bias = false});
  net.initialize(init::Zero());
  Trainer trainer(net.collect_params(), "sgd");
  trainer.set_learning_rate(8);
  trainer.set_schedule(schedule::Warmup(2, schedule::Factor(1, 0.25)));
  for (const float weight : {-4.0F, -12.0F, -20.0F, -22.0F}) {
    const autograd::Record recording;
    net(ones({1, 1})).backward();
    trainer.step(1);
    CHECK(net.weight().data().item() == weight);
  }
}

TEST_CASE("a trainer refuses mistakes, skips what is frozen, and updates tied weights once",
          "[training]") {
  nn::HybridSequential net;
  nn::Dense& first = net.add(nn::Dense(1));
  net.add(nn::Dense(1, {.use_bias = false})).weight().tie_to(first.weight());
  net.initialize(init::Constant(3.0));
  first.bias().set_grad_req(GradReq::null);
  CHECK_ERROR(Trainer(net.collect_params(), "adma"), says("the optimizers are: adagrad, adam"));
  CHECK_ERROR(Trainer(net.collect_params(), "adam", {{"momentum", 0.9}}),
              says("no setting 'momentum'") && says("beta1"));
  CHECK_ERROR(Trainer(net.collect_params(), "sgd", {{"momentum", 1}}), says("below 1"));
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 1}});
  CHECK_ERROR(trainer.step(1), says("no parameter has a new gradient"));
  const autograd::Record recording;
  net(ones({1, 1})).backward();
  trainer.step(2);
  CHECK(first.weight().data().item() == 0);
  CHECK(first.bias().data().item() == 0);
  CHECK_ERROR(trainer.step(1), says("no parameter has a new gradient"));
}

struct Run {
  explicit Run(const char* optimizer = "adam") : trainer(net.collect_params(), optimizer) {}

  static nn::HybridSequential make() {
    nn::HybridSequential layers;
    layers.add(nn::Dense(4));
    layers.add(nn::BatchNorm());
    layers.add(nn::Dropout(0.25));
    layers.add(nn::Dense(3));
    layers.initialize();
    layers.hybridize({.static_alloc = true});
    return layers;
  }

  double epoch() {
    const data::Dataset samples =
        data::ArrayDataset({reshape(sin(arange(0, 24)), {12, 2}), floor(arange(0, 12) / 4)});
    double last = 0;
    for (const Tensors& batch : data::DataLoader(samples, 4, {.shuffle = true})) {
      last = train_step(net, trainer, batch[0], batch[1]);
    }
    return last;
  }

  nn::HybridSequential net = make();
  Trainer trainer;
};

TEST_CASE("a resumed run equals an unbroken one", "[training]") {
  const TempFolder folder;
  random::seed(1);
  Run unbroken;
  unbroken.trainer.set_learning_rate(0.1);
  unbroken.epoch();
  unbroken.trainer.save_checkpoint(folder / "run.checkpoint");
  const double expected = unbroken.epoch();

  Run resumed;
  resumed.trainer.load_checkpoint(folder / "run.checkpoint");
  CHECK(resumed.epoch() == expected);
  CHECK(resumed.trainer.num_updates() == 6);
  CHECK_SAME(resumed.net(ones({1, 2})), unbroken.net(ones({1, 2})));

  Run from_version_0_1;
  from_version_0_1.trainer.load_checkpoint(fixture("v0.1/run.checkpoint"));
  CHECK(std::abs(from_version_0_1.epoch() - expected) < 1e-2);

  Run other("sgd");
  CHECK_ERROR(other.trainer.load_checkpoint(folder / "run.checkpoint"),
              says("run.checkpoint") && says("lacks 'trainer:updates:sgd'"));
  NamedTensors arrays = load_tensors(folder / "run.checkpoint");
  arrays.pop_back();
  save_tensors(folder / "part.checkpoint", arrays);
  CHECK_ERROR(resumed.trainer.load_checkpoint(folder / "part.checkpoint"),
              says("lacks 'state1:3.bias'"));
  CHECK_SAME(resumed.net(ones({1, 2})), unbroken.net(ones({1, 2})));
}

TEST_CASE("memory is flat over 1,000 steps", "[training]") {
  const Tensor x = random::normal({4, 2, 4, 4});
  for (const HybridizeFlags& flags : {every_way().front(), every_way()[1], every_way().back()}) {
    nn::HybridSequential net = fixture_net();
    net.hybridize(flags);
    Trainer trainer(net.collect_params(), "adam");
    std::size_t early = 0;
    std::size_t most = 0;
    for (int step = 0; step < 1000; ++step) {
      train_step(net, trainer, x, vector_of({0, 1, 2, 0}));
      if (step == 2) early = memory_stats().live_bytes;
      most = std::max(most, memory_stats().live_bytes);
    }
    CHECK(most == early);
    // A backend that packs weights sees those of the last step.
    const Tensor trained = net(x);
    net.hybridize({.active = false});
    CHECK_CLOSE(trained, net(x));
  }
}

TEST_CASE("a progress bar gives loss, speed and time left", "[training]") {
  ProgressBar progress("epoch 1", 100);
  progress.advance(10, 4);
  progress.advance(40, 1);
  CHECK_THAT(progress.text(), says("epoch 1 [==========          ] loss 1.6000") &&
                                  says("samples/s") && says("s left"));
}

TEST_CASE("a checkpoint keeps what a deferred parameter will become", "[trainer]") {
  const TempFolder folder;
  nn::HybridSequential first = small_mlp();
  Trainer(first.collect_params(), "sgd").save_checkpoint(folder / "early");
  nn::HybridSequential second = small_mlp();
  Trainer(second.collect_params(), "sgd").load_checkpoint(folder / "early");
  const Tensor x = random::normal({2, 3});
  CHECK_SAME(second(x), first(x));

  nn::HybridSequential third = small_mlp();
  Trainer from_version_0_1(third.collect_params(), "sgd");
  from_version_0_1.load_checkpoint(fixture("v0.1/deferred.checkpoint"));
  CHECK_CLOSE(third(ones({1, 3})), load_tensors(fixture("v0.1/deferred_output.npy"))[0].value);
  CHECK(relative_error(small_mlp()(x), first(x)) > 0.01);

  nn::Dense bare(2);
  bare.initialize();
  Trainer(bare.collect_params(), "sgd").save_checkpoint(folder / "bare");
  CHECK_ERROR(Trainer(nn::Dense(2).collect_params(), "sgd").load_checkpoint(folder / "bare"),
              says("no value for 'weight'") && says("initialize()"));
}

TEST_CASE("Adam's step allocates no weights and no states", "[trainer]") {
  const HybridizeFlags flags = GENERATE(from_range(every_way()));
  nn::Dense net(300, {.use_bias = false});
  net.initialize();
  net.hybridize(flags);
  Trainer trainer(net.collect_params(), "adam");
  const Tensor x = random::normal({2, 200});
  const Tensor labels = vector_of({0, 1});
  train_step(net, trainer, x, labels);
  const auto parameters = net.collect_params();
  const Parameter& weight = parameters.at("weight");
  const void* const address = weight.data().data();
  {
    const autograd::Record recording;
    net(x).backward();
  }
  const std::int64_t allocations = memory_stats().allocations;
  trainer.step(2);
  CHECK(memory_stats().allocations - allocations == 1);  // The five rates.
  CHECK(weight.data().data() == address);
}

TEST_CASE("a step in place changes no value that someone holds, and no packed copy stays",
          "[trainer]") {
  const HybridizeFlags flags = GENERATE(from_range(every_way()));
  const bool holds = GENERATE(false, true);
  nn::Dense net(1, {.use_bias = false});
  net.initialize(init::One());
  net.hybridize(flags);
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0.25}, {"momentum", 0.5}});
  const Tensor x = ones({1, 4});
  // The gradient is always 1, so the velocities are -1/4, -3/8 and -7/16.
  for (const auto& [before, after] :
       {std::pair(1.0F, 0.75F), {0.75F, 0.375F}, {0.375F, -0.0625F}}) {
    {
      const autograd::Record recording;
      net(x).backward();
    }
    const Tensor view = holds ? reshape(net.collect_params().at("weight").data(), {4}) : Tensor();
    trainer.step(1);
    if (holds) CHECK(view.to_vector() == Floats(4, before));
    CHECK(net(x).item() == 4 * after);
  }
}

TEST_CASE("a reader on another thread never sees half of a step", "[trainer][threads]") {
  struct Scale : HybridBlock {
    Parameter& weight = param("weight", {50000});
    Tensor forward(const Tensor& x) override { return weight.data() * x; }
  } net;
  const Parameter& weight = net.weight;
  net.initialize(init::Zero());
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 1}});
  std::atomic<int> mixtures = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      const Floats seen = (turn % 2 == 0 ? weight.data() : net(ones({1}))).to_vector();
      if (std::ranges::count(seen, seen[0]) != std::ssize(seen)) ++mixtures;
    }
  });
  for (int step = 0; step < 200; ++step) {
    {
      const autograd::Record recording;
      net(ones({1})).backward();
    }
    trainer.step(1);
  }
  reader = {};
  CHECK(mixtures == 0);
  CHECK(weight.data().to_vector() == Floats(50000, -200));
}

}  // namespace
}  // namespace parton::test
