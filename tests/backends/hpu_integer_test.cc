// hpu's integer kernels, against the default kernels, on every instruction set.
#include <cmath>

#include "backends/on_hpu.h"

namespace parton::test {
namespace {

Options every_instruction_set() {
  const int bits = GENERATE(from_range(every_vector_width));
  const bool dot_products = GENERATE(true, false);
  return {{"max_vector_bits", bits}, {"dot_products", dot_products}, {"winograd", false}};
}

enum class Fill { anything, extremes, highest, lowest };

Tensor bytes_like(const Shape& shape, DType dtype, Fill fill = Fill::anything) {
  const Tensor above_lowest = fill == Fill::anything ? floor(random::uniform(shape, 0, 255.99))
                              : fill == Fill::extremes
                                  ? floor(random::uniform(shape, 0, 1.99)) * 255
                                  : zeros(shape) + (fill == Fill::highest ? 255 : 0);
  return cast(above_lowest - (dtype == DType::int8 ? 128 : 0), dtype);
}

Tensor quantize(const Tensor& x, double scale, int zero_point = 0) {
  return invoke("_quantize", {x}, {{"scale", scale}, {"zero_point", zero_point}})[0];
}

Tensor dequantize(const Tensor& x, double scale, int zero_point = 0) {
  return invoke("_dequantize", {x}, {{"scale", scale}, {"zero_point", zero_point}})[0];
}

// A layer with random weights, whose results are about as large as 1.
struct CodeLayer {
  CodeLayer(const Shape& shape, Options given = {}, Fill fill = Fill::anything)
      : weights(bytes_like(shape, DType::int8, fill)),
        scales(random::uniform({shape[0]}, 0.5, 1.5) /
               (8000 * std::sqrt(shape.slice(1).num_elements()))),
        bias(random::normal({shape[0]})),
        attrs(std::move(given)) {
    if (shape.rank() > 2) attrs.set("kernel", shape.slice(2));
  }

  Tensor operator()(const Tensor& x) const {
    return invoke(attrs.contains("kernel") ? "_quantized_convolution" : "_quantized_dense",
                  {x, weights, scales, bias}, attrs)[0];
  }

  Tensor weights;
  Tensor scales;
  Tensor bias;
  Options attrs;
};

// Integer sums are exact, and each step after them rounds as the default kernels' does.
Strings run_to_the_bit(HybridBlock& net, const Tensors& inputs, const Options& options) {
  net.hybridize({.active = false});
  const Tensors expected = net(inputs);
  Options strict = options;
  strict.set("strict", true);
  const PartitionReport report = net.optimize_for(inputs, {.backend = "hpu"}, strict);
  Strings kernels;
  for (const auto& subgraph : report.subgraphs)
    kernels.insert(kernels.end(), subgraph.kernels.begin(), subgraph.kernels.end());
  for (const int threads : {1, 3}) {
    const ThreadCount limit(threads);
    const Tensors actual = net(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO(to_string(options) << ", output " << i << " on " << threads << " threads");
      CHECK_SAME(actual[i], expected[i]);
    }
  }
  return without_copies(kernels);
}

TEST_CASE("8-bit sums are exact at the ends of their range", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options = every_instruction_set();
  // The longest sum that is allowed nearly fills 32 bits, whichever way it points.
  constexpr std::int64_t depth = 65536;
  for (const auto& [code, zero_point] : {std::pair(255, 0), std::pair(0, 255)}) {
    const Tensor weights = concat({bytes_like({1, depth}, DType::int8, Fill::lowest),
                                   bytes_like({1, depth}, DType::int8, Fill::highest)},
                                  0);
    Fn net([&, zero_point = zero_point](const Tensor& x) {
      return invoke("_quantized_dense", {x, weights, ones({2})},
                    {{"no_bias", true}, {"zero_point", zero_point}})[0];
    });
    const Tensor x = cast(zeros({1, depth}) + code, DType::uint8);
    CHECK(run_to_the_bit(net, {x}, options) == Strings{"8-bit dense"});
    const auto steps = static_cast<float>((code - zero_point) * depth);
    CHECK(net(x).to_vector() == Floats{-128 * steps, 127 * steps});
  }

  for (const Fill fill : {Fill::extremes, Fill::lowest}) {
    const CodeLayer dense({35, 44}, {{"zero_point", 3}}, fill);
    const CodeLayer filters({20, 8, 3, 3}, {{"pad", Shape{1, 1}}, {"zero_point", 255}}, fill);
    const CodeLayer depthwise({8, 1, 3, 3}, {{"num_group", 8}, {"pad", Shape{1, 1}}}, fill);
    Fn net([&](const Tensors& in) {
      return Tensors{dense(in[0]), filters(in[1]), depthwise(in[1])};
    });
    CHECK(run_to_the_bit(net,
                         {bytes_like({9, 44}, DType::uint8, Fill::extremes),
                          bytes_like({1, 8, 5, 4}, DType::uint8, Fill::extremes)},
                         options) ==
          Strings{"8-bit dense", "8-bit direct convolution", "8-bit depthwise convolution"});
  }
}

TEST_CASE("8-bit convolutions take any window", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options = every_instruction_set();
  struct Case {
    Shape image;
    Shape filters;
    Shape stride;
    Shape dilate;
    Shape pad;
  };
  const std::vector<Case> cases{{{2, 3, 11, 9}, {70, 3, 7, 7}, {2, 2}, {1, 1}, {3, 3}},
                                {{1, 12, 6, 7}, {49, 12, 1, 1}, {1, 1}, {1, 1}, {0, 0}},
                                {{3, 8, 7, 7}, {17, 8, 1, 1}, {2, 2}, {1, 1}, {0, 0}},
                                {{2, 5, 6, 5}, {3, 5, 1, 1}, {3, 2}, {1, 1}, {2, 1}},
                                {{1, 4, 9, 10}, {33, 4, 3, 2}, {1, 2}, {2, 3}, {0, 0}},
                                {{2, 6, 5, 6}, {38, 3, 2, 3}, {1, 1}, {1, 1}, {3, 4}},
                                {{2, 4, 300}, {5, 4, 5}, {1}, {2}, {1}},
                                {{2, 83, 6, 9}, {83, 1, 3, 3}, {1, 1}, {1, 1}, {1, 1}},
                                {{1, 48, 9, 33}, {48, 1, 3, 3}, {2, 2}, {1, 1}, {1, 1}},
                                {{1, 7, 8, 9}, {7, 1, 5, 4}, {1, 3}, {2, 1}, {4, 5}},
                                {{1, 18, 21}, {18, 1, 3}, {1}, {1}, {0}}};
  std::vector<CodeLayer> layers;
  Tensors images;
  for (const auto& [image, filters, stride, dilate, pad] : cases) {
    layers.emplace_back(filters, Options{{"stride", stride},
                                         {"dilate", dilate},
                                         {"pad", pad},
                                         {"num_group", image[1] / filters[1]},
                                         {"zero_point", 77}});
    images.push_back(random::normal(image));
  }
  Fn net([&](const Tensors& in) {
    Tensors outputs;
    for (std::size_t i = 0; i < in.size(); ++i)
      outputs.push_back(layers[i](quantize(in[i], 0.02, 77)));
    return outputs;
  });
  const Strings kernels = run_to_the_bit(net, images, options);
  CHECK(std::ranges::count(kernels, "8-bit direct convolution") == 7);
  CHECK(std::ranges::count(kernels, "8-bit depthwise convolution") == 4);
}

TEST_CASE("activations stay in 8 bits from layer to layer", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options = every_instruction_set();
  const CodeLayer stem({72, 3, 3, 3}, {{"zero_point", 128}});
  const CodeLayer depthwise({72, 1, 3, 3}, {{"num_group", 72}, {"pad", Shape{1, 1}}});
  const CodeLayer project({72, 72, 1, 1});
  const CodeLayer left({20, 72, 1, 1}, {{"zero_point", 100}});
  const CodeLayer right({32, 72, 3, 3}, {{"zero_point", 100}, {"pad", Shape{1, 1}}});
  const CodeLayer head({10, 52 * 4}, {{"zero_point", 9}});
  const auto largest = [](const Tensor& x) {
    return invoke("Pooling", {x},
                  {{"kernel", Shape{3, 3}}, {"stride", Shape{2, 2}}, {"pad", Shape{1, 1}}})[0];
  };
  Fn net([&](const Tensor& image) {
    const Tensor x = quantize(largest(relu(stem(quantize(image, 0.03, 128)))), 0.015);
    const Tensor y = project(quantize(clip(depthwise(x), 0, 2), 0.01));
    const Tensor sum = quantize(y + dequantize(x, 0.015), 0.04, 100);
    const Tensor both = concat({relu(left(sum)), leaky_relu(right(sum), 0.1)}, 1);
    return head(quantize(flatten(largest(both)), 0.02, 9));
  });
  CHECK(without_pipelines(run_to_the_bit(net, {random::normal({2, 3, 9, 9})}, options)) ==
        Strings{"quantization", "8-bit direct convolution + relu + quantization",
                "8-bit max pooling", "8-bit depthwise convolution + clip + quantization",
                "8-bit direct convolution + add + quantization",
                "8-bit direct convolution + relu + quantization",
                "8-bit direct convolution + leaky relu + quantization", "8-bit max pooling",
                "8-bit dense"});
}

TEST_CASE("large 8-bit images go through a pipeline", "[hpu][threads]") {
  NEEDS_BACKEND("hpu");
  const CodeLayer expand({64, 4, 1, 1});
  const CodeLayer depthwise({64, 1, 3, 3}, {{"num_group", 64}, {"pad", Shape{1, 1}}});
  const CodeLayer project({4, 64, 3, 3}, {{"stride", Shape{2, 2}}, {"pad", Shape{1, 1}}});
  Fn net([&](const Tensor& x) {
    return project(quantize(depthwise(quantize(expand(x), 0.01)), 0.01));
  });
  const Strings kernels = run_to_the_bit(net, {bytes_like({2, 4, 50, 45}, DType::uint8)}, {});
  REQUIRE(kernels.size() == 1);
  CHECK_THAT(kernels[0], says("pipeline of 8-bit direct convolution + quantization, then 8-bit "
                              "depthwise convolution + quantization, then 8-bit direct"));
}

TEST_CASE("codes are made, added and averaged without a layer", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options = every_instruction_set();
  Floats special{0.25, 0.75, -0.25, 1.25, 1e10, -1e10, INFINITY, -INFINITY, NAN, 3e38, 126.25};
  for (int copies = 0; copies < 3; ++copies)
    special.insert(special.end(), special.begin(), special.end());
  Fn edges([](const Tensor& x) { return quantize(x, 0.5, 3); });
  CHECK(run_to_the_bit(edges, {vector_of(special)}, options) == Strings{"quantization"});

  Fn largest([](const Tensor& x) {
    return quantize(invoke("Pooling", {x}, {{"kernel", Shape{1, 2}}})[0], 0.5, 3);
  });
  CHECK(run_to_the_bit(largest, {Tensor::from(Floats{1, NAN, 2, 3}, {1, 1, 1, 4})}, options) ==
        Strings{"max pooling", "quantization"});

  const Tensor a = bytes_like({2, 85, 4, 6}, DType::uint8);
  const Tensor b = bytes_like(a.shape(), DType::uint8, Fill::extremes);
  Fn sum([](const Tensors& in) {
    return Tensors{
        quantize(relu(dequantize(in[0], 0.1, 200) + dequantize(in[1], 0.03, 5)), 0.07, 20)};
  });
  CHECK(run_to_the_bit(sum, {a, b}, options) ==
        Strings{"dequantization + add + relu + quantization"});

  for (const bool counts_padding : {false, true}) {
    Fn average([&](const Tensor& x) {
      return invoke("Pooling", {dequantize(x, 0.1, 200)},
                    {{"kernel", Shape{3, 3}},
                     {"pad", Shape{1, 1}},
                     {"pool_type", "avg"},
                     {"count_include_pad", counts_padding}})[0];
    });
    CHECK(without_copies(run_on_hpu(average, {b}, options)) == Strings{"8-bit average pooling"});
  }
}

TEST_CASE("rows are scaled at run time, each by itself", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options = every_instruction_set();
  const CodeLayer first({70, 85}, {{"flatten", false}}, Fill::extremes);
  const CodeLayer second({3, 85}, {{"flatten", false}});
  Fn net([&](const Tensors& in) {
    const Tensor shared = reshape(in[0], {3, 6, 85});
    return Tensors{first(shared), second(shared)};
  });
  const Tensor sizes = Tensor::from(Floats{1, 1e30, 1e-30, 0, 1e-40, INFINITY, NAN, 2, 3}, {9, 1});
  const Tensor x =
      concat({random::normal({1, 9, 85}), sign(random::normal({1, 9, 85}))}, 0) * sizes;
  CHECK(run_to_the_bit(net, {x}, options) ==
        Strings{"quantization by row", "8-bit dense", "8-bit dense"});
}

TEST_CASE("weights in groups serve one row and many", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options = every_instruction_set();
  for (const int bits : {8, 4}) {
    for (const auto& [rows, depth, group_size] :
         std::vector<std::array<std::int64_t, 3>>{{1, 128, 32}, {15, 77, 24}, {2, 1024, 1024}}) {
      constexpr std::int64_t units = 53;
      // With steps and scales that are powers of two, the longest group's sum is exact in float32.
      const bool is_extreme = group_size == 1024;
      const Fill fill = is_extreme ? Fill::extremes : Fill::anything;
      const Shape groups{units, (depth + group_size - 1) / group_size};
      Tensors operands{Tensor(),
                       bits == 8 ? bytes_like({units, depth}, DType::int8, fill)
                                 : bytes_like({units, (depth + 1) / 2}, DType::uint8, fill),
                       cast(is_extreme ? ones(groups) : random::normal(groups), DType::bfloat16)};
      if (bits == 4) {
        operands.push_back(
            concat({bytes_like({1}, DType::int8, Fill::lowest), bytes_like({14}, DType::int8),
                    bytes_like({1}, DType::int8, Fill::highest)},
                   0));
      }
      const Options attrs{{"bits", bits}, {"group_size", group_size}, {"no_bias", true}};
      Fn net([&](const Tensor& x) {
        Tensors inputs = operands;
        inputs[0] = x;
        return invoke("_quantized_dense", inputs, attrs)[0];
      });
      const Tensor x = random::normal({rows, depth});
      CHECK(
          (is_extreme ? run_to_the_bit(net, {sign(x) * 127}, options)
                      : run_on_hpu(net, {x}, options)) ==
          Strings{"quantization by group", "dense with " + std::to_string(bits) + "-bit weights"});
    }
  }
}

TEST_CASE("integer weights may be packed in each launch", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const CodeLayer layer({20, 8, 3, 3}, {{"zero_point", 5}}, Fill::extremes);
  Fn net([&](const Tensor& x) { return layer(x); });
  const Strings kernels =
      run_to_the_bit(net, {bytes_like({1, 8, 5, 5}, DType::uint8)},
                     {{"pack_ahead", false}, {"dot_products", false}, {"winograd", false}});
  CHECK(kernels.front() == "packing of weights");
  CHECK(kernels.back() == "8-bit direct convolution");
}

TEST_CASE("a quantized layer without a quicker integer kernel runs in floats", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const CodeLayer volume({4, 2, 2, 2, 2}, {{"zero_point", 5}});
  const CodeLayer plane({32, 32, 3, 3}, {{"zero_point", 5}, {"pad", Shape{1, 1}}});
  Fn net([&](const Tensors& in) { return Tensors{volume(in[0]), plane(in[1])}; });
  const Tensors inputs{bytes_like({1, 2, 3, 4, 5}, DType::uint8),
                       bytes_like({1, 32, 16, 16}, DType::uint8)};
  const Tensors expected = net(inputs);
  CHECK(net.optimize_for(inputs, {.backend = "hpu"}, {{"dot_products", false}}).claimed_nodes() ==
        2);
  const Tensors actual = net(inputs);
  for (std::size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i]);
}

TEST_CASE("layers skip the pixels that a strided one does not read", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const CodeLayer wide({8, 8, 3, 3}, {{"pad", Shape{1, 1}}});
  const CodeLayer narrow({8, 8, 1, 1});
  const Options strided{{"stride", Shape{2, 3}}};
  const CodeLayer first({4, 8, 1, 1}, strided);
  const CodeLayer second({4, 8, 1, 1}, strided);
  Fn net([&](const Tensors& in) {
    const Tensor y = narrow(quantize(wide(in[0]), 0.01)) + dequantize(in[0], 0.01);
    const Tensor sum = quantize(relu(y), 0.02);
    return Tensors{first(sum), second(sum)};
  });
  const Strings kernels = run_to_the_bit(net, {bytes_like({2, 8, 7, 8}, DType::uint8)}, {});
  CHECK(kernels.at(1) == "8-bit direct convolution + add + relu + quantization");
}

TEST_CASE("verify allows for a code that rounds the other way", "[hpu]") {
  NEEDS_BACKEND("hpu");
  // Averages of four codes are often ties.
  Fn net([](const Tensor& x) {
    const Tensor mean = invoke("Pooling", {dequantize(quantize(x, 0.013, 128), 0.013, 128)},
                               {{"kernel", Shape{2, 2}}, {"pool_type", "avg"}})[0];
    return dequantize(quantize(mean, 0.013, 128), 0.013, 128);
  });
  const Tensor x = random::normal({1, 8, 20, 20});
  const Tensor expected = net(x);
  CHECK(net.optimize_for(x, {.backend = "hpu"}, {{"verify", true}}).claimed_nodes() == 5);
  CHECK(max(abs(net(x) - expected)).item() == Approx(0.013).epsilon(1e-3));

  RecipeCounts counts;
  const std::string wrong = backend_of({.compile = interpreting(counts, 0.1)});
  CHECK_ERROR(net.optimize_for(x, {.backend = wrong, .clear = true}, {{"verify", true}}),
              says("differs from the default kernels"));
}

}  // namespace
}  // namespace parton::test
