
#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("children are traced into one graph, whose inputs have Gluon's names", "[tracing]") {
  nn::HybridSequential net = small_mlp();
  const Tensor x = random::normal({2, 5});
  const Tensor eager = net(x);
  net.hybridize();
  CHECK_SAME(net(x), eager);
  const Symbol graph = net.symbol();
  CHECK(ops_of(graph) == Strings{"FullyConnected", "Activation", "FullyConnected"});
  CHECK(graph.input_names()[0] == "data");
  CHECK(graph.producer(graph.outputs()[0]).block() == "1");

  Fn pair([](const Tensors& in) { return Tensors{in[1] + 1.0, in[0]}; });
  pair({x, x});
  CHECK(pair.symbol().input_names() == Strings{"data0", "data1"});
  CHECK(ops_of(pair.symbol()) == Strings{"_plus_scalar"});
}

TEST_CASE("broadcasting agrees, and fails with one error, eagerly and hybridized", "[tracing]") {
  const auto run = [](bool hybridized, bool good_call_first) {
    nn::HybridSequential net;
    net.add(nn::HybridSequential()).add(Fn([](const Tensors& in) {
      return Tensors{in[0] * in[1]};
    }));
    if (hybridized) net.hybridize();
    if (good_call_first) {
      CHECK(net({full({4, 3}, 2), full({4, 1}, 3)})[0].to_vector() == Floats(12, 6));
    }
    return error_of([&] { net({ones({4, 3}), ones({4, 2})}); });
  };
  const std::string eager = run(false, true);
  CHECK_THAT(eager, says("0.0: broadcast_mul of float32 (4, 3), float32 (4, 2)"));
  CHECK(run(true, true) == eager);
  CHECK(run(true, false) == eager);
}

TEST_CASE("a forward that reads the mode follows each call's own", "[tracing]") {
  Fn net([](const Tensor& x) { return autograd::is_training() ? x * 2.0 : x; });
  net.hybridize();
  for (const bool training : {false, true, false, true}) {
    const autograd::ModeScope mode(training);
    CHECK(net(ones({1})).item() == (training ? 2 : 1));
  }
  CHECK(net.forwards == 2);
  const autograd::TrainMode training;
  CHECK(TempFolder().round_trip(net)(ones({1})).item() == 1);
}

TEST_CASE("a mode scope inside forward holds in the graph", "[tracing]") {
  Fn net([](const Tensor& x) {
    const autograd::PredictMode frozen;
    return dropout(x, 0.5);
  });
  net.hybridize();
  const autograd::TrainMode training;
  CHECK(net(ones({100})).to_vector() == Floats(100, 1));
}

TEST_CASE("an input that is never read stays in the signature", "[tracing]") {
  Fn net([](const Tensors& in) { return Tensors{exp(in[0])}; });
  const Tensors inputs{zeros({2}), ones({7})};
  CHECK(net.optimize_for(inputs, {.backend = backend_claiming({"exp"})}).claimed_nodes() == 1);
  CHECK(net(inputs)[0].to_vector() == Floats{1, 1});
  const Warnings warnings;
  CHECK(TempFolder().round_trip(net, {"data0", "data1"})(inputs)[0].to_vector() == Floats{1, 1});
  CHECK(warnings.messages.empty());
}

TEST_CASE("a forward that reads a shape is traced for each, and its export says so", "[tracing]") {
  Fn net([](const Tensor& x) { return reshape(x, {x.shape()[0], -1}); });
  net.hybridize();
  for (const int batch : {2, 5, 2}) CHECK(net(ones({batch, 3, 10})).shape() == Shape{batch, 30});
  CHECK(net.forwards == 2);

  const TempFolder folder;
  SymbolBlock imported = folder.round_trip(net);
  CHECK(imported(ones({2, 3, 10})).shape() == Shape{2, 30});
  CHECK_ERROR(imported(ones({4, 3, 10})), says("(4, 3, 10)") && says("only for (2, 3, 10)"));
  CHECK_ERROR(folder.round_trip(imported)(ones({4, 3, 10})), says("only for (2, 3, 10)"));
}

TEST_CASE("a guard covers only the inputs that the shape depends on", "[tracing]") {
  Fn net([](const Tensors& in) {
    return Tensors{in[0] * static_cast<double>(exp(in[1]).shape()[0])};
  });
  net.hybridize();
  CHECK(net({ones({1}), ones({3})})[0].item() == 3);
  CHECK(net({ones({2}), ones({3})})[0].to_vector() == Floats{3, 3});
  CHECK(net.forwards == 1);
  CHECK(net({ones({1}), ones({4})})[0].item() == 4);
}

TEST_CASE("built-in layers trip no guard", "[tracing]") {
  nn::HybridSequential net;
  net.add(nn::Embedding(10, 6));
  net.add(nn::MultiHeadAttention(6, 2, {.dropout = 0.1}));
  net.add(nn::LayerNorm());
  net.add(Fn([](const Tensor& x) { return transpose(x, {0, 2, 1}); }));
  net.add(nn::Conv1D(4, 3, {.padding = 1}));
  net.add(nn::Conv1DTranspose(4, 2, {.strides = 2}));
  net.add(nn::BatchNorm());
  net.add(nn::GELU());
  net.add(nn::LeakyReLU(0.1));
  net.add(nn::AvgPool1D());
  net.add(nn::GlobalMaxPool1D());
  net.add(nn::Flatten());
  net.add(nn::Dense(2));
  net.initialize();
  net.hybridize();
  CHECK(net(ones({2, 5})).shape() == Shape{2, 2});
  const autograd::TrainMode training;
  CHECK(net(ones({3, 9})).shape() == Shape{3, 2});
  CHECK(net.plan().cached_traces == 1);
}

TEST_CASE("what a trace cannot honour is an error that names the block", "[tracing]") {
  nn::HybridSequential net;
  Fn& inner = net.add(Fn([](const Tensor& x) { return x * sum(x).item<double>(); }));
  CHECK(net(ones({2})).to_vector() == Floats{2, 2});
  net.hybridize();
  CHECK_ERROR(net(ones({2})), says("0: a hybridized forward cannot read a tensor's values"));

  Parameter& gain = inner.param("gain", {1});
  net.initialize();
  inner.body = [&](const Tensors& x) { return Tensors{x[0] * gain.data().item<double>()}; };
  CHECK_ERROR(net(ones({2})), says("cannot read a tensor's values"));

  Tensor kept;
  inner.body = [&](const Tensors& x) { return Tensors{kept = exp(x[0])}; };
  net(ones({2}));
  CHECK_ERROR(kept + 1.0, says("has no values outside it"));

  net.add(nn::Sequential());
  CHECK_ERROR(net(ones({2})), says("1: Sequential is a plain Block"));
}

TEST_CASE("a plain block hybridizes its children one by one", "[tracing]") {
  nn::Sequential net;
  Fn& child = net.add(Fn([](const Tensor& x) { return exp(x); }));
  net.hybridize({.backend = backend_claiming({"exp"})});
  net(ones({1}));
  net(ones({1}));
  CHECK(child.forwards == 1);
  CHECK(ops_of(child.symbol()) == Strings{"_CachedOp"});
}

TEST_CASE("dropout masks depend on the seed alone", "[tracing]") {
  const auto masks = [](int inference_calls, const HybridizeFlags& flags) {
    random::seed(3);
    Fn net;
    nn::Dense& dense = net.add("dense", nn::Dense(64));
    net.body = [&](const Tensors& x) {
      const Tensor first = dropout(x[0], 0.5);
      dropout(x[0], 0.5);  // Unused, but it draws.
      return Tensors{dense(dropout(exp(x[0]), 0.5)) + abs(first)};
    };
    net.initialize();
    net.hybridize(flags);
    for (int call = 0; call < inference_calls; ++call) net(ones({1, 64}));
    const autograd::TrainMode training;
    return Tensors{net(ones({1, 64})), net(ones({1, 64}))};
  };
  const Tensors eager = masks(0, {.active = false});
  CHECK(relative_error(eager[0], eager[1]) > 0.1);
  for (const int calls : {0, 3}) {
    for (const HybridizeFlags& flags :
         {HybridizeFlags{.active = false},
          {},
          {.static_alloc = true, .static_shape = true},
          {.backend = backend_claiming({"Dropout", "exp", "broadcast_add"})}}) {
      const Tensors variant = masks(calls, flags);
      CHECK_SAME(variant[0], eager[0]);
      CHECK_SAME(variant[1], eager[1]);
    }
  }
}

TEST_CASE("a training call moves BatchNorm's statistics exactly once for each use", "[tracing]") {
  const std::string how = GENERATE("eager", "hybridized", "subgraph");
  const int uses = GENERATE(1, 2);
  Fn net;
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm({.center = false, .scale = false}));
  net.body = [&](const Tensors& x) {
    const Tensor first = norm(x[0]);
    return Tensors{uses == 1 ? first : norm(x[0] * 2.0) + first};
  };
  net.initialize();
  const Tensor x = Tensor::from(Floats{1, 5}, {2, 1});  // Mean 3, variance 4.
  if (how == "hybridized") net.hybridize();
  RecipeCounts counts;
  if (how == "subgraph") {
    const autograd::TrainMode training;
    CHECK(net.optimize_for(x, {.backend = backend_of({.compile = interpreting(counts)})})
              .left_out.empty());
  }
  net(x);
  const ParameterDict parameters = net.collect_params();
  CHECK(parameters.at("norm.running_mean").data().item() == 0);
  {
    const autograd::TrainMode training;
    CHECK_CLOSE(net(x), Tensor::from(Floats{-1, 1}, {2, 1}) * uses);
  }
  CHECK_CLOSE(parameters.at("norm.running_mean").data(),
              vector_of({uses == 1 ? 0.3F : 0.3F * 0.9F + 0.6F}));
  CHECK_CLOSE(parameters.at("norm.running_var").data(),
              vector_of({uses == 1 ? 1.3F : 1.3F * 0.9F + 1.6F}));
}

TEST_CASE("constants are captured, and a cast retraces", "[tracing]") {
  const Tensor offset = vector_of({10, 20});
  Fn net([&](const Tensor& x) { return x + offset * 2.0 + ones({2}); });
  net.hybridize();
  CHECK(net(zeros({2})).to_vector() == Floats{21, 41});
  CHECK(TempFolder().round_trip(net)(zeros({2})).to_vector() == Floats{21, 41});

  nn::HybridSequential mlp = small_mlp();
  mlp.hybridize();
  const Tensor before = mlp(ones({1, 2}));
  mlp.cast(DType::float64);
  CHECK_CLOSE(mlp(ones({1, 2}, DType::float64)), cast(before, DType::float64));
  CHECK_ERROR(mlp(ones({1, 2})), says("the parameters are float64"));
}

TEST_CASE("output_padding lengthens a transposed convolution's output at its end", "[tracing]") {
  nn::Conv1DTranspose layer(
      1, 3, {.strides = 2, .padding = 1, .output_padding = 1, .use_bias = false, .in_channels = 1});
  layer.initialize();
  layer.weight().set_data(Tensor::from(Floats{1, 2, 3}, {1, 1, 3}));
  layer.hybridize({.active = GENERATE(false, true)});
  // Unpadded, it is 1, 2, 13, 20, 30.
  const Tensor x = Tensor::from(Floats{1, 10}, {1, 1, 2});
  CHECK_SAME(layer(x), Tensor::from(Floats{2, 13, 20, 30}, {1, 1, 4}));
  CHECK_ERROR(nn::Conv1D(1, 3, {.output_padding = 1}), says("only a transposed layer"));
  CHECK_ERROR(convolution(x, ones({1, 1, 1}), {}, {.adj = {1}}), says("only deconvolution"));
}

TEST_CASE("a transposed 3-D convolution adds a scaled kernel for each voxel", "[tracing]") {
  nn::Conv3DTranspose layer(1, 2, {.use_bias = false, .in_channels = 1});
  layer.initialize();
  layer.collect_params().at("weight").set_data(
      Tensor::from(Floats{1, 2, 3, 4, 5, 6, 7, 8}, {1, 1, 2, 2, 2}));
  const Tensor x = Tensor::from(Floats{1, 10}, {1, 1, 2, 1, 1});
  // The two copies overlap in the middle slice.
  const Tensor expected =
      Tensor::from(Floats{1, 2, 3, 4, 15, 26, 37, 48, 50, 60, 70, 80}, {1, 1, 3, 2, 2});
  CHECK_SAME(layer(x), expected);
  layer.hybridize();
  CHECK_SAME(layer(x), expected);
}

}  // namespace
}  // namespace parton::test
