#include <cmath>
#include <map>

#include "support/support.h"

namespace parton::test {
namespace {

Tensor sum_of_squares(const Tensors& values) {
  Tensors sums;
  for (const Tensor& value : values) sums.push_back(sum(square(value)));
  return add_n(sums);
}

Tensors flat(const nn::Unrolled& result) {
  Tensors values = result.states;
  values.insert(values.begin(), result.outputs);
  return values;
}

// The outputs, then the gradients of their squares for the inputs that are listed.
Tensors with_gradients(const Fn::Forward& forward, Tensors inputs, std::size_t wanted) {
  for (std::size_t i = 0; i < wanted; ++i) (inputs[i] = inputs[i].detach()).attach_grad();
  const autograd::Record recording;
  Tensors results = forward(inputs);
  sum_of_squares(results).backward();
  for (std::size_t i = 0; i < wanted; ++i) results.push_back(inputs[i].grad());
  return results;
}

void check_all_close(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK_CLOSE(actual[i], expected[i]);
  }
}

// The blocks of oracle/recurrent_fixtures.py.
TEST_CASE("recurrent layers and cells load Gluon's parameters, and match it", "[nn]") {
  const HybridizeFlags flags = GENERATE(from_range(every_way()));
  const std::string name = GENERATE("relu", "tanh", "lstm", "gru", "cells", "projected");
  CAPTURE(name, flags.active, flags.backend);
  Fn net;
  auto& relu = net.add("relu", nn::RNN(3, {.num_layers = 2}));
  auto& tanh = net.add("tanh", nn::RNN(2, {.layout = "NTC", .bidirectional = true}, "tanh"));
  auto& lstm = net.add("lstm", nn::LSTM(2, {.num_layers = 2, .bidirectional = true}));
  auto& gru = net.add("gru", nn::GRU(3, {.layout = "NTC"}));
  auto& projected = net.add("projected", nn::LSTM(3, {.num_layers = 2, .projection_size = 2}));
  auto& cells = net.add("cells", nn::SequentialRNNCell());
  cells.add(nn::BidirectionalCell(nn::LSTMCell(2), nn::GRUCell(1)));
  cells.add(nn::DropoutCell(0));
  cells.add(nn::ResidualCell(nn::RNNCell(3)));
  net.load_parameters(fixture("mxnet/recurrent.params"));
  net.body = [&](const Tensors& x) -> Tensors {
    if (name == "lstm") return lstm({x[0], lstm.begin_state(3)[0] + 1, lstm.begin_state(3)[1] + 1});
    if (name == "gru") return gru({x[0], gru.begin_state(4)[0] + 1});
    if (name == "cells") return flat(cells.unroll(4, x[0], {{}, "TNC", vector_of({4, 1, 2})}));
    return name == "relu" ? relu(x) : name == "tanh" ? tanh(x) : projected(x);
  };
  net.hybridize(flags);

  std::map<std::string, Tensor> expected;
  for (const auto& [key, value] : load_tensors(fixture("mxnet/recurrent-results.params"))) {
    expected[key] = value;
  }
  const Tensors outputs = net(Tensors{expected.at("x")});
  CHECK(!expected.contains(name + "." + std::to_string(outputs.size())));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    CHECK_CLOSE(outputs[i], expected.at(name + "." + std::to_string(i)));
  }
  if (name == "projected") return;
  const auto forward = [&](const Tensors& x) { return net(x); };
  CHECK_CLOSE(with_gradients(forward, {expected.at("x")}, 1).back(), expected.at(name + ".x"));
  for (const auto& [path, parameter] : net.collect_params()) {
    CAPTURE(path);
    if (path.starts_with(name)) CHECK_CLOSE(parameter->grad(), expected.at(path));
  }
}

// MXNet has lengths and clipping only on a GPU, so the definition is written out here.
struct ClippedCell : nn::GatedCell {
  explicit ClippedCell(bool projects)
      : GatedCell(3, 4, 2, {}), projection(param("h2r_weight", {3, 3})), projects(projects) {}

  Tensors step(const Tensors& inputs) override {
    const Tensors g = split(from_input(inputs[0]) + from_state(inputs[1]), 4);
    const Tensor memory = clip(sigmoid(g[1]) * inputs[2] + sigmoid(g[0]) * tanh(g[2]), -0.25, 0.5);
    Tensor state = sigmoid(g[3]) * tanh(memory);
    if (projects) state = fully_connected(state, projection.data());
    return {state, state, memory};
  }

  Parameter& projection;
  bool projects;
};

TEST_CASE("a fused layer with lengths, clipping and projection is its cells unrolled", "[nn]") {
  const std::string kind = GENERATE("gru", "clipped", "projected");
  CAPTURE(kind);
  nn::RecurrentOptions options{.bidirectional = true, .use_sequence_length = true};
  const bool projects = kind == "projected";
  if (kind != "gru") {
    std::tie(options.state_clip_min, options.state_clip_max) = std::pair(-0.25, 0.5);
  }
  if (projects) options.projection_size = 3;
  Fn net;
  Block& layer = kind == "gru" ? static_cast<Block&>(net.add("layer", nn::GRU(3, options)))
                               : net.add("layer", nn::LSTM(3, options));
  nn::BidirectionalCell cells =
      kind == "gru" ? nn::BidirectionalCell(nn::GRUCell(3), nn::GRUCell(3))
                    : nn::BidirectionalCell(ClippedCell(projects), ClippedCell(projects));
  for (const auto& [path, parameter] : layer.collect_params()) {
    cells.collect_params().at(path.substr(std::size("_unfused.0"))).tie_to(*parameter);
  }
  layer.initialize(init::Normal(1), true);

  const Tensor lengths = vector_of({4, 1, 3});
  Tensors inputs{random::normal({4, 3, 2}), random::normal({2, 3, 3})};
  if (kind != "gru") inputs.push_back(random::normal({2, 3, 3}));
  const std::size_t count = inputs.size() - 1;
  const auto fused = [&](Tensors x) {
    x.push_back(cast(lengths, DType::int32));
    return layer(x);
  };
  const auto unrolled = [&](const Tensors& x) {
    Tensors first;
    for (std::size_t i = 0; i < 2 * count; ++i) {
      first.push_back(reshape(split(x[1 + i % count], 2, 0)[i / count], {3, 3}));
    }
    const auto [y, last] = cells.unroll(4, x[0], {first, "TNC", lengths});
    Tensors outputs{y};
    for (std::size_t i = 0; i < count; ++i) {
      outputs.push_back(reshape(concat({last[i], last[count + i]}, 0), {2, 3, 3}));
    }
    return outputs;
  };
  const auto results_of = [&](const Fn::Forward& forward) {
    Tensors results = with_gradients(forward, inputs, inputs.size());
    for (const auto& entry : layer.collect_params()) results.push_back(entry.second->grad());
    return results;
  };
  const Tensors actual = results_of(fused);
  check_all_close(actual, results_of(unrolled));
}

TEST_CASE("a stack of cells steps as it unrolls", "[nn]") {
  nn::SequentialRNNCell cells;
  cells.add(nn::GRUCell(3));
  cells.add(nn::ResidualCell(nn::LSTMCell(3, {}, "softsign")));
  cells.add(nn::DropoutCell(0.5));
  cells.initialize(init::Normal(1));
  cells.hybridize();
  const Tensor x = random::normal({2, 5, 4});
  Tensors values = cells.begin_state(5);
  values.insert(values.begin(), Tensor());
  for (const Tensor& step : split(x, 2, 0)) {
    values[0] = reshape(step, {5, 4});
    values = cells(values);
  }
  Tensors expected = flat(cells.unroll(2, swapaxes(x, 0, 1)));
  expected[0] = reshape(slice_axis(expected[0], 1, 1), {5, 3});
  check_all_close(values, expected);
  const autograd::TrainMode training;
  CHECK(sum(equal(cells.unroll(2, x, {.layout = "TNC"}).outputs, 0)).item() > 0);
}

TEST_CASE("a recurrent layer traces once, exports, and ignores the thread count", "[nn]") {
  Fn net;
  auto& lstm = net.add("lstm", nn::LSTM(80, {.num_layers = 3, .dropout = 0.5}));
  net.body = [&](const Tensors& x) { return lstm(x); };
  net.initialize(init::Xavier());
  net.hybridize();
  net(random::normal({2, 3, 7}));
  const Tensor x = random::normal({5, 70, 7});
  const Tensor y = net(x);
  CHECK(net.forwards == 1);
  CHECK_SAME(y, lstm(x));
  CHECK_SAME(y, TempFolder().round_trip(net)(x));
  const ThreadCount threads(3);
  CHECK_SAME(y, lstm(x));

  const autograd::TrainMode training;
  random::seed(1);
  const Tensor dropped = net(x);
  CHECK(relative_error(dropped, y) > 0.1);
  CHECK(sum(equal(dropped, 0)).item() == 0);  // Nothing is dropped after the last layer.
  random::seed(1);
  CHECK_SAME(dropped, lstm(x));
}

TEST_CASE("the gates are accurate for all inputs", "[nn]") {
  const Tensor small = exp(arange(-40, 6, 0.01));
  const Tensor x = reshape(concat({small, -small, vector_of({0, INFINITY, NAN})}, 0), {1, -1, 1});
  const Tensor y = invoke("RNN", {x, vector_of({1, 0, 0, 0}), zeros_like(x)},
                          {{"mode", "rnn_tanh"}, {"state_size", 1}, {"num_layers", 1}})[0];
  const Floats inputs = x.to_vector();
  const Floats outputs = y.to_vector();
  double worst = 0;
  for (std::size_t i = 0; i + 3 < inputs.size(); ++i) {
    worst = std::max(worst, std::abs(outputs[i] / std::tanh(double{inputs[i]}) - 1));
  }
  CHECK(worst < 5e-7);
  CHECK(Floats(outputs.end() - 3, outputs.end() - 1) == Floats{0, 1});
  CHECK(std::isnan(outputs.back()));
}

TEST_CASE("a recurrent layer takes its parameters as the operator's one vector", "[nn]") {
  nn::GRU gru(2, {.num_layers = 2, .bidirectional = true});
  CHECK_ERROR(gru.set_packed_parameters(ones({179})), says("144 values of float32, and 12 more"));
  CHECK(!gru.collect_params().at("_unfused.1.r_cell.h2h_weight").has_data());
  const Tensor packed = random::normal({180});
  gru.set_packed_parameters(packed);
  const Tensor x = random::normal({4, 1, 3});
  const Options attrs{
      {"mode", "gru"}, {"state_size", 2}, {"num_layers", 2}, {"bidirectional", true}};
  CHECK_SAME(gru(x), invoke("RNN", {x, packed, zeros({4, 1, 2})}, attrs)[0]);
}

TEST_CASE("recurrent layers and cells say what is wrong", "[nn]") {
  CHECK_ERROR(nn::GRU(2, {.projection_size = 1}), says("only an LSTM has projection"));
  CHECK_ERROR(nn::LSTM(2, {.state_clip_min = 1}), says("lstm_state_clip_max"));
  CHECK_ERROR(nn::LSTM(2, {.layout = "NCT"}), says("must be NTC or TNC"));
  CHECK_ERROR(nn::RNN(2, {}, "gelu"), says("must be relu or tanh"));
  nn::LSTM lstm(2);
  lstm.initialize();
  const Tensor x = ones({4, 3, 2});
  CHECK_ERROR(lstm({x, zeros({1, 3, 2})}), says("expected x, then two states or none"));
  CHECK_ERROR(lstm({x, zeros({1, 3, 2}), zeros({1, 4, 2})}),
              says("the shape of state 1 is (1, 4, 2)"));
  nn::BidirectionalCell both(nn::RNNCell(2), nn::RNNCell(2));
  both.initialize();
  CHECK_ERROR(both({ones({3, 2}), zeros({3, 2}), zeros({3, 2})}), says("call unroll()"));
  CHECK_ERROR(both.unroll(2, x, {.layout = "TNC"}), says("must be (time=2, batch, features)"));
  CHECK_ERROR(both.unroll(3, x, {.begin_state = {zeros({4, 2})}}), says("got 1 states"));
}

}  // namespace
}  // namespace parton::test
