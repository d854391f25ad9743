
#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("onednn passes the backend check", "[onednn]") {
  NEEDS_BACKEND("onednn");
  const testing::CheckReport report = testing::check_backend(
      "onednn", {.backend_options = {{"verify", true}}, .operator_variants = 40, .graphs = 200});
  INFO(report);
  CHECK(report.passed());
  for (const char* op : {"Convolution", "FullyConnected"}) {
    CHECK(report.operators.at(op).claimed == report.operators.at(op).nodes);
  }
  for (const char* op : {"Pooling", "BatchNorm", "Activation", "elemwise_add"}) {
    CHECK(report.operators.at(op).claimed > 0);
  }
}

TEST_CASE("onednn fuses a layer, follows its weights, and leaves the rest to a later backend",
          "[onednn]") {
  NEEDS_BACKEND("onednn");
  Fn net;
  nn::Conv2D& conv = net.add("conv", nn::Conv2D(20, 3, {.padding = 1}));
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm());
  net.body = [&](const Tensors& x) { return Tensors{sin(relu(norm(conv(x[0])) + x[0]))}; };
  net.initialize(init::Xavier());
  const Tensor x = random::normal({2, 20, 9, 9});
  net(x);

  const PartitionReport report = net.optimize_for(x, {.backend = "onednn"});
  CHECK_THAT(report.subgraphs.at(0).kernels.at(0),
             says("Convolution + BatchNorm + broadcast_add + relu"));
  CHECK(net.optimize_for(x, {.backend = backend_claiming({"sin"})}).claimed_nodes() == 1);
  net(x);
  net.collect_params().at("norm.running_var").set_data(random::uniform({20}, 1, 4));
  const Tensor fused = net(x);
  net.hybridize({.active = false});
  CHECK_CLOSE(fused, net(x));

  const PartitionReport headless =
      net.optimize_for(x, {.backend = "onednn"}, {{"exclude", "BatchNorm"}});
  CHECK(headless.claimed_nodes() == 1);
  CHECK_CLOSE(net(x), fused);
}

TEST_CASE("onednn's sigmoid reaches the end of float32's range", "[onednn]") {
  NEEDS_BACKEND("onednn");
  nn::Dense net(1, {.activation = "sigmoid"});
  net.initialize(init::One());
  const Tensor x = Tensor::from(Floats{-80, -87.125F, -88}, {3, 1});
  CHECK(net.optimize_for(x, {.backend = "onednn"}).claimed_nodes() == 2);
  CHECK_CLOSE(log(net(x)), x);  // This far out, the sigmoid is the exponential.
}

TEST_CASE("onednn flushes subnormals on all its threads, and restores their flags", "[onednn]") {
  NEEDS_BACKEND("onednn");
  const ThreadCount limit(GENERATE(1, 4));
  constexpr std::int64_t channels = 64;
  nn::Conv2D net(channels, 1, {.use_bias = false});
  net.initialize(init::One());
  // Each input is subnormal, and their sum is normal.
  const Tensor x = full({1, channels, 96, 96}, 0x1p-130);
  const auto distinct_results = [&](const Options& options) {
    CHECK(net.optimize_for(x, {.backend = "onednn", .clear = true}, options).claimed_nodes() == 1);
    const Floats results = net(x).to_vector();
    return std::set(results.begin(), results.end());
  };
  CHECK(distinct_results({}) == std::set{0.0F});
  // This runs on the same threads, with whatever flags the last launch left them.
  CHECK(distinct_results({{"flush_subnormals", false}}) == std::set{0x1p-124F});
  const volatile float subnormal = 0x1p-130F;
  CHECK(subnormal * 64 == 0x1p-124F);
}

TEST_CASE("a batch of no rows costs onednn none of the later ones", "[onednn]") {
  NEEDS_BACKEND("onednn");
  nn::HybridSequential net;
  net.add(nn::Conv2D(2, 3, {.activation = "relu"}));
  net.add(nn::AvgPool2D(2));
  net.add(nn::Dense(1));
  net.initialize(init::One());
  CHECK(net.optimize_for(ones({0, 1, 4, 4}), {.backend = "onednn"}).claimed_nodes() == 4);
  CHECK(net(ones({0, 1, 4, 4})).shape() == Shape{0, 1});
  const std::int64_t compiled = metrics().recipes_compiled;
  // Each filter sums nine ones, and the dense layer adds the two averages.
  CHECK(net(ones({3, 1, 4, 4})).to_vector() == Floats(3, 18));
  CHECK(metrics().recipes_compiled == compiled + 3);
}

}  // namespace
}  // namespace parton::test
