// The paths on which hpu gives up speed for the default kernels' accuracy.
#include <cmath>

#include "backends/on_hpu.h"

namespace parton::test {
namespace {

TEST_CASE("a Winograd output depends on its own window alone", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const auto [channels, side, pad, transposed] =
      GENERATE(table<std::int64_t, std::int64_t, int, bool>({{19, 23, 1, false},
                                                             {32, 22, 0, false},
                                                             {32, 21, 2, false},
                                                             {32, 22, 1, true},
                                                             {256, 6, 1, false}}));
  const int bits = GENERATE(512, 128, 32);
  Fn net;
  Block& conv =
      transposed
          ? net.add<Block>("conv", std::make_unique<nn::Conv2DTranspose>(
                                       70, 3, nn::ConvOptions{.padding = pad}))
          : net.add("conv", nn::Conv2D(std::max<std::int64_t>(channels, 70), 3, {.padding = pad}));
  nn::BatchNorm& norm = net.add("norm", nn::BatchNorm());
  net.body = [&](const Tensors& x) { return Tensors{leaky_relu(norm(conv(x[0])))}; };
  const Shape shape{1, channels, side, side};
  const Floats mild = random::normal(shape).to_vector();
  randomize(net, Tensor::from(mild, shape));

  Tensors images;
  for (const float outlier : {1e4F, -1e7F, 9.96921e36F, INFINITY, NAN}) {
    Floats pixels = mild;
    for (const std::int64_t place : {std::int64_t{0}, 2 * side + 3, std::ssize(mild) - 1})
      pixels[place] = outlier;
    images.push_back(Tensor::from(pixels, shape));
  }
  const Tensor x = concat(images, 0);
  const Tensor expected = net(x);
  const PartitionReport report =
      net.optimize_for(x, {.backend = "hpu"}, {{"max_vector_bits", bits}, {"strict", true}});
  CAPTURE(channels, pad, transposed, bits);
  CHECK_THAT(without_copies(report.subgraphs.at(0).kernels).at(0), says("Winograd"));
  const Tensor y = net(x);
  const Tensor with_nan = slice_axis(expected, 0, -1);
  const Tensor is_clean = broadcast_like(equal(with_nan, with_nan), y);
  check_elements(where(is_clean, y, expected), expected, 1e-5, 1e-4);
  for (int image = 0; image < std::ssize(images); ++image) {
    CHECK_CLOSE(slice_axis(y, 0, image, image + 1), slice_axis(expected, 0, image, image + 1));
  }
  const ThreadCount serial(1);
  check_elements(net(x), y, 0);
}

TEST_CASE("Winograd's method leaves an empty region empty, and large images finite", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::Conv2D net(32, 3, {.padding = 1, .use_bias = false});
  net.initialize(init::Constant(1.0 / 512));
  const Tensor x = concat({random::uniform({1, 32, 32, 13}), zeros({1, 32, 32, 19})}, 3);
  CHECK_THAT(without_copies(run_on_hpu(net, {x})).at(0), says("Winograd"));
  CHECK(max(abs(slice_axis(net(x), 3, 14))).item() == 0);
  check_elements(max(net(full(x.shape(), 3e38))), full({1}, 3e38 / 512 * 288), 1e-5);
}

TEST_CASE("a product of any depth keeps its epilogue", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options{{"max_vector_bits", GENERATE(512, 32)}};
  const auto check = [&](HybridBlock&& net, const Shape& shape) {
    const Tensor x = random::normal(shape);
    randomize(net, x);
    run_on_hpu(net, {x}, options);
  };
  check(nn::Dense(37, {.activation = "tanh"}), {53, 9001});
  check(nn::Conv2D(5, 5, {.dilation = 2, .activation = "relu"}), {1, 350, 10, 11});
}

}  // namespace
}  // namespace parton::test
