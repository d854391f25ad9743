// The ways in which hpu convolves, besides square Winograd tiles and 3x3 windows.
#include <cmath>

#include "backends/on_hpu.h"

namespace parton::test {
namespace {

struct ConvolutionCase {
  Shape input;
  Shape filters;
  ConvolutionOptions options;
};

const std::vector<ConvolutionCase>& along_lines() {
  static const std::vector<ConvolutionCase> cases{
      {{2, 3, 41, 59}, {64, 3, 7, 7}, {.stride = {2, 2}, .pad = {3, 3}}},
      {{1, 3, 30, 520}, {70, 3, 8, 8}, {.stride = {2, 2}}},
      {{3, 20, 12, 12}, {50, 20, 5, 5}, {}},
      {{1, 37, 20, 33}, {133, 37, 3, 5}, {.stride = {2, 1}, .pad = {2, 6}, .dilate = {2, 3}}},
      {{1, 96, 301}, {150, 96, 3}, {.pad = {1}}},
      {{2, 80, 997}, {64, 80, 5}, {.pad = {24}, .dilate = {12}}},
      {{1, 160, 250}, {130, 160, 7}, {.pad = {3}}},
      {{1, 48, 700}, {96, 48, 13}, {.stride = {3}, .pad = {2}}}};
  return cases;
}

bool goes_along_lines(const Strings& kernels) { return has_kernel(kernels, "Winograd F(1x"); }

TEST_CASE("stems, large filters and lines go by Winograd's method along one axis", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const ConvolutionCase test = GENERATE(from_range(along_lines()));
  const int bits = GENERATE(from_range(every_vector_width));
  CAPTURE(test.input, test.filters, bits);
  const Tensor filters = random::normal(test.filters) * 0.1;
  const Tensor bias = random::normal({test.filters[0]});
  const Tensor x = random::normal(test.input);
  const Tensor residual = random::normal(convolution(x, filters, bias, test.options).shape());
  Fn net([&](const Tensors& in) {
    const Tensor y = relu(convolution(in[0], filters, bias, test.options) + in[1]);
    return Tensors{y * sigmoid(y)};
  });
  CHECK(goes_along_lines(run_on_hpu(net, {x, residual}, {{"max_vector_bits", bits}})));
  CHECK(!goes_along_lines(run_on_hpu(net, {x, residual}, {{"winograd", false}})));
}

TEST_CASE("along lines too, an output depends on its own window alone", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const ConvolutionCase test = GENERATE(from_range(along_lines()));
  const float outlier = GENERATE(1e5F, 9.96921e36F, INFINITY, NAN);
  CAPTURE(test.input, test.filters, outlier);
  const Tensor filters = random::normal(test.filters) * 0.01;
  Fn net([&](const Tensor& x) { return convolution(x, filters, {}, test.options); });
  Floats pixels = random::normal(test.input).to_vector();
  const auto with_places_at = [&](float value) {
    for (const std::int64_t place : {std::int64_t{0}, test.input[-1] / 2, std::ssize(pixels) - 1})
      pixels[place] = value;
    return Tensor::from(pixels, test.input);
  };
  const Tensor reached = net(with_places_at(NAN));
  const Tensor x = with_places_at(outlier);
  const Tensor expected = net(x);
  CHECK(goes_along_lines(net.optimize_for(x, {.backend = "hpu"}).subgraphs.at(0).kernels));
  check_elements(where(equal(reached, reached), net(x), expected), expected, 1e-5, 1e-5);
  CHECK_CLOSE(net(x), expected);
}

TEST_CASE("along lines, silence stays silent", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::Conv1D net(64, 5, {.use_bias = false});
  net.initialize(init::Xavier());
  const Tensor x = concat({random::normal({1, 64, 201}), zeros({1, 64, 199})}, 2);
  CHECK(goes_along_lines(run_on_hpu(net, {x})));
  CHECK(max(abs(slice_axis(net(x), 2, 201))).item() == 0);
}

TEST_CASE("depthwise filters of 5 and 7 are right at every edge", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(512, 128, 32);
  const auto [kernel, stride] = GENERATE(table<int, int>({{5, 1}, {5, 2}, {7, 1}}));
  for (const Shape& image : {Shape{1, 1}, Shape{3, 8}, Shape{9, 7}, Shape{8, 45}}) {
    for (const int pad : {0, kernel / 2, kernel + 8}) {
      if (std::ranges::min(image) + 2 * pad < kernel) continue;
      CAPTURE(bits, kernel, stride, image, pad);
      nn::Conv2D net(37, kernel,
                     {.strides = stride, .padding = pad, .groups = 37, .activation = "relu"});
      const Tensor x = random::normal({2, 37, image[0], image[1]});
      randomize(net, x);
      run_on_hpu(net, {x}, {{"max_vector_bits", bits}});
    }
  }
}

TEST_CASE("a layer with a few filters sums along its vectors", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options{{"max_vector_bits", GENERATE(512, 256, 128)}};
  const int filters = GENERATE(1, 2, 4);
  const auto check = [&](HybridBlock&& net, const Shape& shape) {
    const Tensor x = random::normal(shape);
    randomize(net, x);
    run_on_hpu(net, {x}, options);
  };
  check(nn::Dense(filters, {.activation = "tanh"}), {203, 128});
  check(nn::Conv1D(filters, 7, {.padding = 3, .activation = "relu"}), {2, 32, 301});
  check(nn::Conv2D(filters, 3, {.strides = 2, .dilation = 2}), {1, 48, 21, 19});
  check(nn::Conv2DTranspose(filters, 3), {1, 16, 9, 10});
}

TEST_CASE("a deep product goes in passes, and rounds as a single row does", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options{{"max_vector_bits", GENERATE(512, 32)}};
  nn::Dense dense(160, {.activation = "relu"});
  const Tensor x = random::normal({50, 7001});
  randomize(dense, x);
  run_on_hpu(dense, {x}, options);
  CHECK_SAME(dense(slice_axis(x, 0, 17, 18)), slice_axis(dense(x), 0, 17, 18));

  nn::Conv2D conv(96, 3, {.strides = 2, .padding = 1, .activation = "relu"});
  const Tensor image = random::normal({1, 700, 9, 9});
  randomize(conv, image);
  run_on_hpu(conv, {image}, options);
}

TEST_CASE("padding and Winograd's tiles are stages of a pipeline", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int pad = GENERATE(0, 1, 2);
  nn::HybridSequential net;
  net.add(nn::Conv2D(16, 3, {.padding = 4, .activation = "relu"}));
  net.add(nn::Conv2D(32, 3, {.padding = pad, .activation = "relu"}));
  net.add(nn::Conv2D(8, 3, {.strides = 2, .padding = 1}));
  const Tensor x = random::normal({GENERATE(1, 2), 3, 301, 50});
  randomize(net, x);
  const Strings kernels = without_copies(run_on_hpu(net, {x}));
  if (cache_sizes().second_level >= 1 << 20) {  // A smaller one has no room for the tiles.
    CHECK_THAT(kernels.back(), says(", then Winograd F(4x4) convolution + relu, then padding"));
  }
}

}  // namespace
}  // namespace parton::test
