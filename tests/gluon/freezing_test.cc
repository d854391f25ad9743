// Block::freeze(), and BatchNorm's statistics under it.
#include "support/support.h"

namespace parton::test {
namespace {

// A dense layer and a BatchNorm with statistics of its own, and then a head.
template <class Norm = nn::BatchNorm>
nn::HybridSequential body_and_head() {
  nn::HybridSequential net;
  nn::HybridSequential& body = net.add(nn::HybridSequential());
  body.add(nn::Dense(4, {.activation = "tanh", .in_units = 3}));
  body.add(Norm({.in_channels = 4}));
  net.add(nn::Dense(2, {.in_units = 4}));
  net.initialize(init::Xavier());
  net.collect_params().at("0.1.running_mean").set_data(random::normal({4}));
  net.collect_params().at("0.1.running_var").set_data(random::uniform({4}, 1, 2));
  return net;
}

Tensor train_once(Block& net, const Tensor& x) {
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", 0.1}, {"wd", 0.1}});
  Tensor y;
  {
    const autograd::Record recording;
    y = net(x);
  }
  y.backward();
  trainer.step(x.shape()[0]);
  return y;
}

Strings changed_by(const Block& net, const std::function<void()>& work) {
  std::map<std::string, Floats> before;
  for (const auto& [path, value] : net.collect_params()) before[path] = value->data().to_vector();
  work();
  Strings changed;
  for (const auto& [path, value] : net.collect_params()) {
    if (value->data().to_vector() != before[path]) changed.push_back(path);
  }
  return changed;
}

Strings trained_paths(const Block& net) {
  Strings paths;
  for (const auto& [path, parameter] : net.collect_params()) {
    if (parameter->grad_req() != GradReq::null) paths.push_back(path);
  }
  return paths;
}

// Each stage follows one that has left its traces behind.
void check_freezing(Block& net) {
  const Tensor x = random::normal({5, 3});
  const Strings all = net.collect_params().paths();
  CHECK(changed_by(net, [&] { train_once(net, x); }) == all);
  net.freeze("0");
  const Tensor predicted = net(x);
  CHECK(changed_by(net, [&] { CHECK_CLOSE(train_once(net, x), predicted); }) ==
        Strings{"1.weight", "1.bias"});
  net.unfreeze("0.0");
  CHECK(changed_by(net, [&] { train_once(net, x); }) ==
        Strings{"0.0.weight", "0.0.bias", "1.weight", "1.bias"});
  net.unfreeze();
  CHECK(changed_by(net, [&] { train_once(net, x); }) == all);
}

TEST_CASE("a frozen block keeps its weights and statistics, in every mode", "[freezing]") {
  nn::HybridSequential net =
      GENERATE(false, true) ? body_and_head<nn::SyncBatchNorm>() : body_and_head();
  in_every_mode(net, [&] { check_freezing(net); });
}

TEST_CASE("an imported block freezes by path, inside its subgraphs too", "[freezing]") {
  const std::string backend = GENERATE("", "hpu");
  if (!backend.empty()) NEEDS_BACKEND(backend);
  nn::HybridSequential built = body_and_head();
  built.hybridize({.backend = backend});
  built.freeze();  // It must not show in the file.
  built(ones({5, 3}));
  CHECK((ops_of(built.symbol()) == Strings{"_CachedOp"}) == !backend.empty());
  SymbolBlock net = TempFolder().round_trip(built);
  check_freezing(net);
  in_every_mode(net, [&] { check_freezing(net); });
}

TEST_CASE("an imported BatchNorm freezes inside a loop", "[freezing]") {
  Fn built;
  nn::BatchNorm& layer = built.add("norm", nn::BatchNorm({.in_channels = 3}));
  built.body = [&](const Tensors& inputs) {
    const auto step = [&](const Tensors& items, const Tensors&) {
      return LoopResult{{layer(items[0])}};
    };
    return foreach (step, inputs).outputs;
  };
  built.initialize();
  built.hybridize();
  const Tensor x = random::normal({2, 5, 3});
  const Tensor predicted = built(x);
  SymbolBlock net = TempFolder().round_trip(built);
  const autograd::TrainMode training;
  net.freeze();
  CHECK(changed_by(net, [&] { CHECK_CLOSE(net(x), predicted); }).empty());
  net.unfreeze();
  CHECK(changed_by(net, [&] { net(x); }).size() == 2);
}

TEST_CASE("hpu takes a frozen BatchNorm, and the gradient passes through it", "[freezing]") {
  NEEDS_BACKEND("hpu");
  nn::BatchNorm net({.epsilon = 0, .in_channels = 2});
  net.initialize();
  net.collect_params().at("running_var").set_data(vector_of({4, 16}));
  net.hybridize({.backend = "hpu", .inline_limit = 0}, {{"strict", true}});
  net.freeze();
  Tensor x = random::normal({3, 2});
  x.attach_grad();
  const Metrics before = metrics();
  {
    const autograd::Record recording;
    net(x).backward();
  }
  CHECK(metrics().recipes_compiled > before.recipes_compiled);
  CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);
  CHECK_CLOSE(x.grad(), tile(vector_of({0.5, 0.25}), {3, 1}));
}

TEST_CASE("unfreezing restores what each parameter was asked for", "[freezing]") {
  nn::HybridSequential net = body_and_head();
  const ParameterDict all = net.collect_params();
  all.at("0.0.weight").set_grad_req(GradReq::add);
  all.at("0.0.bias").set_grad_req(GradReq::null);
  net.freeze();
  net.freeze("0");
  all.at("1.bias").set_grad_req(GradReq::add);
  CHECK(trained_paths(net).empty());
  CHECK_ERROR(all.at("1.bias").grad(), says("it is frozen"));
  net.unfreeze();
  CHECK(trained_paths(net) == Strings{"0.0.weight", "0.1.gamma", "0.1.beta", "1.weight", "1.bias"});
  CHECK(all.at("0.0.weight").grad_req() == GradReq::add);
  CHECK(all.at("1.bias").grad_req() == GradReq::add);
}

TEST_CASE("tied parameters freeze together, and the other block's traces notice", "[freezing]") {
  nn::HybridSequential first = body_and_head();
  nn::HybridSequential second = body_and_head();
  second.share_parameters(first.collect_params());
  second.hybridize();
  const Tensor x = random::normal({5, 3});
  train_once(second, x);
  first.freeze("0");
  CHECK(changed_by(second, [&] { train_once(second, x); }) == Strings{"1.weight", "1.bias"});
  second.unfreeze();
  CHECK(trained_paths(first).size() == 6);
}

TEST_CASE("all but a head freezes by path", "[freezing]") {
  zoo::Bert bert({.vocabulary = 8, .units = 4, .hidden_units = 4, .layers = 1, .heads = 1});
  bert.freeze();
  bert.unfreeze("pooler");
  CHECK(trained_paths(bert) == Strings{"pooler.weight", "pooler.bias"});
  CHECK(bert.collect_params().under("layers.0.attention").size() == 8);
  CHECK_ERROR(bert.unfreeze("poler"), says("no parameter at 'poler'") && says("'pooler'"));
  CHECK_ERROR(bert.unfreeze("token"), says("no parameter at 'token'"));

  zoo::Decoder decoder({.layers = 11, .tie_embeddings = false});
  decoder.freeze();
  decoder.unfreeze("head");
  decoder.unfreeze("layers.1");
  CHECK(trained_paths(decoder).size() == 9 + 1);

  SymbolBuilder graph;
  Value x = graph.add(Node::variable("data"));
  for (const std::string name : {"fc1", "fc10"}) {
    const Value weight = graph.add(Node::variable(name + "_weight"));
    const Value bias = graph.add(Node::variable(name + "_bias"));
    x = graph.add(Node::apply("FullyConnected", name, {x, weight, bias}, {{"num_hidden", 2}}));
  }
  SymbolBlock from_mxnet(graph.build({x}), {"data"});
  from_mxnet.freeze("fc1");
  CHECK(trained_paths(from_mxnet) == Strings{"fc10_weight", "fc10_bias"});
}

}  // namespace
}  // namespace parton::test
