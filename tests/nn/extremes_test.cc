// NaN, infinities, large means, extreme magnitudes and long sums, in every mode.
#include <cmath>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

using UnaryFunction = std::function<Tensor(const Tensor&)>;

// The output, and the gradient of the input.
std::pair<Tensor, Tensor> value_and_gradient(Block& net, const Tensor& input,
                                             const Tensor& head = {}) {
  Tensor x = input.detach();
  x.attach_grad();
  const autograd::Record recording;
  const Tensor y = net(x);
  autograd::backward({y}, {.head_grads = {head}});
  return {y, x.grad()};
}

TEST_CASE("max pooling keeps NaN and minus infinity, and the first NaN gets the gradient", "[nn]") {
  const auto image = [](const Floats& row) {
    return tile(Tensor::from(row, {1, 1, 1, std::ssize(row)}), {1, 9, 1, 1});
  };
  nn::MaxPool2D pool({1, 3});
  const Tensor x = image({NAN, 1, 2, 1, NAN, NAN, -INFINITY, -INFINITY, -INFINITY, 4, 5, 5});
  const Tensor expected = image({NAN, NAN, -INFINITY, 5});
  in_every_mode(pool, [&] {
    check_elements(pool(x), expected, 0);
    const auto [y, gradient] = value_and_gradient(pool, x);
    check_elements(y, expected, 0);
    check_elements(gradient, image({1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0}), 0);
  });
  nn::MaxPool2D usual(3, {.strides = GENERATE(1, 2), .padding = 1});
  in_every_mode(usual, [&] {
    for (int place = 0; place < 9; ++place) {
      Floats pixels(9, 1);
      pixels[place] = NAN;
      CHECK(std::isnan(sum(usual(Tensor::from(pixels, {1, 1, 3, 3}))).item()));
    }
  });
  CHECK(std::isnan(vision::roi_pool(Tensor::from(Floats{1, NAN}, {1, 1, 1, 2}),
                                    Tensor::from(Floats{0, 0, 0, 1, 0}, {1, 5}), {1, 1}, 1)
                       .item()));
}

TEST_CASE("no activation behind a layer turns NaN into a number", "[nn]") {
  std::vector<UnaryFunction> activations{[](const Tensor& x) { return clip(x, 0, 6); },
                                         [](const Tensor& x) { return leaky_relu(x); },
                                         [](const Tensor& x) { return maximum(x, 0); },
                                         [](const Tensor& x) { return call("hard_sigmoid", {x}); },
                                         [](const Tensor& x) { return softmax(x); }};
  for (const char* name : {"relu", "sigmoid", "tanh", "gelu", "softrelu", "softsign", "mish"}) {
    activations.emplace_back([name](const Tensor& x) { return activation(x, name); });
  }
  for (const UnaryFunction& function : activations) {
    Fn net;
    nn::Dense& dense = net.add("dense", nn::Dense(1, {.in_units = 2}));
    net.body = [&](const Tensors& x) { return Tensors{function(dense(x[0]))}; };
    net.initialize();
    in_every_mode(net, [&] {
      dense.weight().set_data(ones({1, 2}));
      for (const Floats& row : {Floats{NAN, 1}, Floats{INFINITY, -INFINITY}}) {
        CHECK(std::isnan(net(Tensor::from(row, {1, 2})).item()));
      }
      dense.weight().set_data(full({1, 2}, NAN));
      CHECK(std::isnan(net(ones({1, 2})).item()));
    });
  }
}

TEST_CASE("recurrent layers keep NaN", "[nn]") {
  const auto check = [](nn::RecurrentLayer&& layer) {
    layer.initialize();
    CHECK(std::isnan(layer(full({1, 1, 1}, NAN)).item()));
  };
  check(nn::RNN(1));
  check(nn::LSTM(1));
  check(nn::GRU(1));
}

TEST_CASE("BatchNorm of a constant feature is beta, however large", "[nn]") {
  const double feature = GENERATE(2024, 1e5, 1.7e9, 3e37);
  const Shape shape = GENERATE(Shape{33, 2}, Shape{3, 2, 5, 7});
  Fn net;
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm({.in_channels = 2}));
  // The pooling brings an image into the layout of hpu's own kernel.
  net.body = [&](const Tensors& x) {
    return Tensors{norm(shape.rank() == 4 ? pooling(x[0], {1, 1}) : x[0])};
  };
  net.initialize();
  const ParameterDict parameters = norm.collect_params();
  parameters.at("beta").set_data(full({2}, 0.3));
  in_every_mode(net, [&] {
    parameters.at("running_mean").set_data(full({2}, feature));
    parameters.at("running_var").set_data(zeros({2}));
    check_elements(net(full(shape, feature)), full(shape, 0.3), 0);
    check_elements(value_and_gradient(net, full(shape, feature)).first, full(shape, 0.3), 0);
    check_elements(parameters.at("gamma").grad(), zeros({2}), 0);
  });
}

TEST_CASE("normalizations and their gradients hold at any offset and magnitude", "[nn]") {
  const auto [offset, scale] =
      GENERATE(table<double, double>({{1.7e9, 200}, {-1e6, 1}, {0, 1e25}, {0, 1e-25}}));
  const Shape shape{3, 4, 5, 9};
  const Tensor x = random::normal(shape) * scale + offset;
  const Tensor head = random::normal(shape);
  const auto check = [&, offset = offset, scale = scale](const char* name, HybridBlock&& net) {
    CAPTURE(name, offset, scale);
    net.initialize();
    net.cast(DType::float64);
    const auto exact = value_and_gradient(net, cast(x, DType::float64), cast(head, DType::float64));
    net.cast(DType::float32);
    in_every_mode(net, [&] {
      const auto [y, gradient] = value_and_gradient(net, x, head);
      check_elements(y, exact.first, 0, 1e-5 * max(abs(exact.first)).item<double>());
      check_elements(gradient, exact.second, 0, 1e-5 * max(abs(exact.second)).item<double>());
    });
  };
  check("batch", nn::BatchNorm());
  check("synchronized", nn::SyncBatchNorm());
  check("layer", nn::LayerNorm());
  check("layer along channels", nn::LayerNorm({.axis = 1}));
  check("group", nn::GroupNorm(2));
  check("instance", nn::InstanceNorm());
  check("l2", nn::HybridLambda([](const Tensor& y) { return l2_normalization(y); }));
  check("local", nn::HybridLambda([](const Tensor& y) {
          return call("LRN", {y}, {{"nsize", 3}, {"beta", 0.5}});
        }));
  check("deviation", nn::HybridLambda([](const Tensor& y) {
          return broadcast_like(call("_npi_std", {y}, {{"axis", Shape{3}}, {"keepdims", true}}), y);
        }));
}

TEST_CASE("sums neither drift, cancel nor overflow on their way", "[nn]") {
  const auto check = [](const char* name, const UnaryFunction& function, const Tensor& x,
                        double expected, double tolerance = 1e-6) {
    CAPTURE(name);
    nn::HybridLambda net(function);
    in_every_mode(net, [&] {
      const Tensor y = net(x);
      check_elements(y, full(y.shape(), expected), tolerance);
    });
  };
  constexpr std::int64_t many = 1 << 20;
  const UnaryFunction columns = [](const Tensor& x) { return mean(x, {0}); };
  const UnaryFunction rows = [](const Tensor& x) { return mean(x, {1}); };
  const UnaryFunction average = [](const Tensor& x) { return global_pooling(x, "avg"); };
  check("columns", columns, full({many, 3}, 0.1), 0.1);
  check("rows", rows, full({3, many}, 0.1), 0.1);
  check(
      "products", [](const Tensor& x) { return mean(x * x, {0}); }, full({many, 3}, 0.1), 0.01);
  check("a long window", average, full({1, 2, many}, 0.1), 0.1);
  check("large columns", columns, full({50, 3}, 3e38), 3e38);
  check("large rows", rows, full({3, 50}, 3e38), 3e38);
  check("a window of fill values", average, full({1, 2, 7, 7}, 9.96921e36), 9.96921e36);
  const Tensor cancelling = tile(Tensor::from(Floats{1e9, 3, -1e9}, {3, 1}), {20, 9});
  check("cancelling columns", columns, cancelling, 1);
  check("cancelling rows", rows, transpose(cancelling), 1);
  check(
      "a deep product", [](const Tensor& x) { return dot(x, ones_like(x), {.transpose_a = true}); },
      full({many, 3}, 0.1), 0.1 * many, 1e-4);
  check(
      "softmax", [](const Tensor& x) { return softmax(x); }, full({1, many}, 1e30), 1.0 / many);

  nn::Embedding embedding(2, 1);
  embedding.initialize();
  const autograd::Record recording;
  (embedding(ones({many})) * 0.1).backward();
  check_elements(embedding.weight().grad(), Tensor::from(Floats{0, 0.1F * many}, {2, 1}), 1e-6);
}

}  // namespace
}  // namespace parton::test
