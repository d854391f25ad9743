// Which operators share a kernel.
#include "opencl/on_opencl.h"

namespace parton::test {
namespace {

TEST_CASE("a convolution takes its normalization, residual and activation along") {
  random::seed(1);
  const Strings kernels = check_on_opencl(
      [](const Tensors& x) {
        const Shape ones{1, 1};
        const Tensor y = apply_core("convolution", {x[0], x[1]},
                                    {{"strides", ones},
                                     {"before", ones},
                                     {"after", ones},
                                     {"dilations", ones},
                                     {"groups", 1}});
        return Tensors{relu(y * rsqrt(x[2] + 1e-5) + x[0])};
      },
      {random::normal({2, 8, 9, 9}), random::normal({8, 8, 3, 3}),
       random::uniform({8, 1, 1}, 0.5, 2)});
  // The scale has its own kernel, so that it is computed once for each channel.
  CHECK(kernels == Strings{"elementwise", "tiled product + elementwise"});
}

TEST_CASE("views and arithmetic around a reduction are one kernel") {
  random::seed(1);
  CHECK(check_on_opencl(
            [](const Tensors& x) {
              const Tensor terms = square(transpose(x[0]) - x[1]);
              return Tensors{sqrt(sum(reshape(terms, {3, 2, 40}), {2}) + 1)};
            },
            {random::normal({40, 6}), random::normal({40})}) == Strings{"reduction + elementwise"});
}

TEST_CASE("attention's heads are read where the projection left them") {
  random::seed(1);
  CHECK(check_on_opencl(
            [](const Tensors& x) {
              const Tensor projected = apply_core("matmul", {x[0], x[1]}) + x[2];
              const Tensor heads = transpose(reshape(projected, {9, 2, 6}), {1, 0, 2});
              return Tensors{apply_core("matmul", {heads, transpose(heads, {0, 2, 1})})};
            },
            {random::normal({9, 7}), random::normal({7, 12}), random::normal({12})}) ==
        Strings{"tiled product + elementwise", "tiled product"});
}

TEST_CASE("views of the highest rank fit a kernel's arguments") {
  random::seed(1);
  // Their shapes differ, so that they cannot share divisions.
  Tensors inputs;
  for (int i = 0; i < 12; ++i) {
    Shape shape = Shape::filled(12, 2);
    shape[i] = 3;
    inputs.push_back(random::normal(shape));
  }
  check_on_opencl(
      [](const Tensors& x) {
        const Shape reversed{11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
        Tensor total = reshape(x[0], {-1});
        for (const Tensor& term : x) total = total + reshape(transpose(term, reversed), {-1});
        return Tensors{total};
      },
      inputs);
}

TEST_CASE("a view that strides cannot express stores its input") {
  random::seed(1);
  CHECK(check_on_opencl(
            [](const Tensors& x) {
              return Tensors{transpose(reshape(transpose(x[0]), {5, 6}))};
            },
            {random::normal({10, 3})}) == Strings{"elementwise", "elementwise"});
}

TEST_CASE("a sum of more tensors than a kernel has arguments is cut") {
  random::seed(1);
  Tensors inputs(150);
  for (Tensor& input : inputs) input = random::normal({5});
  const Strings kernels = check_on_opencl(
      [](const Tensors& x) {
        Tensor total = x[0];
        for (std::size_t i = 1; i < x.size(); ++i) total = total + x[i];
        return Tensors{total};
      },
      inputs);
  CHECK(kernels.size() > 1);
  CHECK(kernels.size() < 20);
}

TEST_CASE("random graphs agree with the default kernels") {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    CAPTURE(seed);
    opencl_device();
    const testing::Case test = testing::random_graph(seed);
    SymbolBlock net(test.graph, test.input_names, test.weights);
    const Tensors expected = net(test.inputs);
    REQUIRE(net.optimize_for(test.inputs, {.backend = "opencl"}).claimed_nodes() > 0);
    const Tensors actual = net(test.inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(relative_error(actual[i], expected[i]) <= backend_tolerance);
    }
  }
}

}  // namespace
}  // namespace parton::test
