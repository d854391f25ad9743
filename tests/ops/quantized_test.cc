// The quantized operators, by kernel and by lowering, against values that are worked out by hand
// and against float operators on the numbers that the codes stand for.
#include <cmath>

#include "nn/lowered.h"
#include "support/call.h"

namespace parton::test {
namespace {

Tensor typed(const Floats& values, const Shape& shape, DType dtype) {
  return cast(Tensor::from(values, shape), dtype);
}

// Whole numbers from `low` on, `count` different ones.
Tensor pattern(const Shape& shape, int low, int count, DType dtype = DType::float32) {
  Floats values;
  for (std::int64_t i = 0; i < shape.num_elements(); ++i) {
    values.push_back(static_cast<float>(low + (i * i * 7 + i * 29 + 3) % count));
  }
  return typed(values, shape, dtype);
}

Tensor in_float64(const Tensor& x) { return cast(x, DType::float64); }

Options product_attrs(int zero_point, int group_size = 0, int bits = 8) {
  return {{"zero_point", zero_point}, {"group_size", group_size}, {"bits", bits}};
}

void check_both_ways(const OperatorCall& op, const Tensor& expected, double tolerance = 0) {
  CAPTURE(op.op, to_string(op.attrs));
  for (const Tensors& actual : {op.by_kernel(), op.by_lowering(false)}) {
    REQUIRE(actual[0].shape() == expected.shape());
    CHECK(relative_error(cast(actual[0], DType::float32), cast(expected, DType::float32)) <=
          tolerance);
  }
}

// Weights in groups, with the matrix that they stand for.
struct GroupedWeights {
  GroupedWeights(std::int64_t rows, std::int64_t depth, int group_size, int bits) {
    const Floats levels{-128, -90, -60, -40, -25, -12, -5, 0, 3, 9, 20, 35, 55, 80, 100, 127};
    const std::int64_t groups = (depth + group_size - 1) / group_size;
    const Tensor codes = bits == 4 ? pattern({rows, (depth + 1) / 2}, 0, 256, DType::uint8)
                                   : pattern({rows, depth}, -128, 256, DType::int8);
    inputs = {codes, cast(pattern({rows, groups}, -5, 23) / 64, DType::bfloat16)};
    if (bits == 4) inputs.push_back(typed(levels, {16}, DType::int8));
    const std::vector<int> stored = codes.to_vector<int>();
    const Floats scales = inputs[1].to_vector();
    Floats values;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t k = 0; k < depth; ++k) {
        const int byte = stored[row * codes.shape()[1] + (bits == 4 ? k / 2 : k)];
        const float code =
            bits == 4 ? levels[k % 2 == 0 ? byte & 15 : byte >> 4] : static_cast<float>(byte);
        values.push_back(code * scales[row * groups + k / group_size]);
      }
    }
    matrix = Tensor::from(values, {rows, depth});
  }

  Tensors after(const Tensor& x) const {
    Tensors all = inputs;
    all.insert(all.begin(), x);
    return all;
  }

  Tensors inputs;
  Tensor matrix;
};

// Floats that rounding leaves alone: each run of `length` has its own step, and starts at 127.
Tensor exact_runs(std::int64_t rows, std::int64_t depth, std::int64_t length) {
  Floats values = pattern({rows, depth}, -127, 255).to_vector();
  for (std::int64_t i = 0; i < rows * depth; ++i) {
    if (i % depth % length == 0) values[i] = -127;
    values[i] = std::ldexp(values[i], static_cast<int>((i / depth + i % depth / length) % 5) - 2);
  }
  return Tensor::from(values, {rows, depth});
}

TEST_CASE("quantize rounds ties to even and saturates, and NaN gives 0", "[ops][quantized]") {
  const Options attrs{{"scale", 0.5}, {"zero_point", 3}};
  const Tensor x = vector_of({0.25F, 0.75F, 1.25F, -0.25F, -0.75F, -0.25000003F, 0.74999994F,
                              -1.75F, 125.75F, 126.25F, 1e30F, -1e30F, INFINITY, -INFINITY, NAN});
  const Tensor codes = vector_of({3, 5, 5, 3, 1, 2, 4, 0, 255, 255, 255, 0, 255, 0, 0});
  for (const std::string prefix : {"core.", "_"}) {
    CHECK(call(prefix + "quantize", {x}, attrs).dtype() == DType::uint8);
    check_both_ways({prefix + "quantize", attrs, {x}}, codes);
    check_both_ways({prefix + "dequantize", attrs, {typed({0, 3, 4, 255}, {4}, DType::uint8)}},
                    vector_of({-1.5, 0, 0.5, 126}));
  }
}

TEST_CASE("sums of the most terms are exact at the extremes", "[ops][quantized]") {
  constexpr std::int64_t depth = 65'536;
  const Tensor x = full({1, depth}, 255, DType::uint8);
  const Tensor weights = full({1, depth}, -128, DType::int8);
  CHECK(call("core.quantized_matmul", {x, weights, ones({1})}, product_attrs(0)).item() ==
        -255.0 * 128 * depth);
  CHECK(call("core.quantized_matmul", {zeros_like(x), weights, ones({1})}, product_attrs(255))
            .item() == 255.0 * 128 * depth);

  // Terms that rise to 10^9 and cancel again leave a 1 that float32 would lose.
  Floats signs(depth, 127);
  std::fill(signs.begin() + depth / 2, signs.end(), -127.0F);
  signs[1] = 126;
  const Tensor cancelling = typed(signs, {1, depth}, DType::int8);
  CHECK(call("core.quantized_matmul", {x, cancelling, ones({1})}, product_attrs(0)).item() == -255);
  const Shape image{1, depth / 4, 2, 2};
  CHECK(call("_quantized_convolution", {reshape(x, image), reshape(cancelling, image), ones({1})},
             {{"kernel", Shape{2, 2}}, {"no_bias", true}})
            .item() == -255);
}

TEST_CASE("a product of codes is that of their values", "[ops][quantized]") {
  const Tensor x = pattern({2, 3, 37}, 0, 256, DType::uint8);
  const Tensor weights = pattern({270, 37}, -128, 256, DType::int8);
  const Tensor scales = pattern({270}, 1, 9) / 16;
  const Tensor expected =
      fully_connected(in_float64(x) - 7, in_float64(weights), {}, false) * in_float64(scales);
  check_both_ways({"core.quantized_matmul", product_attrs(7), {x, weights, scales}}, expected);
}

TEST_CASE("a product rounds each row of floats to its own step", "[ops][quantized]") {
  const Tensor weights = typed({1, 10, 100, 0, 0, 0}, {2, 3}, DType::int8);
  const Tensor x = Tensor::from(
      Floats{510, 1, 3, -255, -2.5, -0.51F, 0, 0, 0, 0x1p-121F, 0, 0, 1, NAN, 1, 1, INFINITY, 1},
      {6, 3});
  // The codes are 255, 0, 2 with a step of 2, and -255, -2, -1 with a step of 1.
  const OperatorCall product{
      "core.quantized_matmul", product_attrs(0), {x, weights, full({2}, 0.5)}};
  for (const Tensors& y : {product.by_kernel(), product.by_lowering(false)}) {
    const Floats values = y[0].to_vector();
    CHECK(Floats(values.begin(), values.begin() + 8) == Floats{455, 0, -187.5, 0, 0, 0, 0, 0});
    for (int i = 8; i < 12; ++i) CHECK(std::isnan(values[i]));
  }
}

TEST_CASE("a product in groups has a step and a scale for each", "[ops][quantized]") {
  const int bits = GENERATE(8, 4);
  const auto [depth, group_size] = GENERATE(table<int, int>({{32, 8}, {35, 16}, {5, 1024}}));
  const GroupedWeights weights(5, depth, group_size, bits);
  const Tensor x = exact_runs(3, depth, group_size);
  const Tensor expected = fully_connected(in_float64(x), in_float64(weights.matrix), {});
  const Options attrs = product_attrs(0, group_size, bits);
  check_both_ways({"core.quantized_matmul", attrs, weights.after(x)}, expected, 1e-6);

  // Less than half of the least step is rounded away.
  const Tensor nudged = x - (x >= 0) * 0.1;
  check_both_ways({"core.quantized_matmul", attrs, weights.after(nudged)}, expected, 1e-6);
  CHECK(call("core.quantized_matmul", weights.after(zeros({0, depth})), attrs).shape() ==
        Shape{0, 5});
}

TEST_CASE("a quantized dense layer takes the ranks of FullyConnected", "[ops][quantized]") {
  const Tensor bias = vector_of({1, -2, 0.5});
  const Tensor scales = vector_of({0.5, 2, 0.25});
  for (const Shape& shape : {Shape{4}, Shape{2, 4}, Shape{2, 3, 4}, Shape{0, 3, 4}}) {
    for (const bool flatten : {true, false}) {
      const Tensor x = pattern(shape, 0, 256, DType::uint8);
      const std::int64_t depth = flatten ? shape.slice(1).num_elements() : shape[-1];
      const Tensor weights = pattern({3, depth}, -128, 256, DType::int8);
      const Tensor matrix = cast(weights, DType::float32) * expand_dims(scales, 1);
      check_both_ways({"_quantized_dense",
                       {{"flatten", flatten}, {"zero_point", 9}},
                       {x, weights, scales, bias}},
                      fully_connected(cast(x, DType::float32) - 9, matrix, bias, flatten));
    }
  }
}

TEST_CASE("a quantized convolution is that of its values, padded with zeros", "[ops][quantized]") {
  const Options window{{"kernel", Shape{3, 2}},
                       {"stride", Shape{2, 1}},
                       {"dilate", Shape{1, 2}},
                       {"pad", Shape{2, 1}},
                       {"num_group", 2}};
  const auto with = [&](const Options& more) {
    Options attrs = window;
    for (const auto& [key, value] : more) attrs.set(key, value);
    return attrs;
  };
  const Shape image{2, 4, 5, 6};
  const Shape filters{6, 2, 3, 2};
  const Tensor bias = pattern({6}, -3, 7);
  const auto expected = [&](const Tensor& x, const Tensor& weights) {
    return call("Convolution", {in_float64(x), in_float64(weights), in_float64(bias)},
                with({{"num_filter", 6}}));
  };
  const Tensor codes = pattern(filters, -128, 256, DType::int8);
  const Tensor scales = pattern({6}, 1, 5) / 8;
  const Tensor weights = cast(codes, DType::float32) * reshape(scales, {6, 1, 1, 1});

  for (const Shape& shape : {image, Shape{0, 4, 5, 6}}) {
    const Tensor x = pattern(shape, 0, 256, DType::uint8);
    check_both_ways(
        {"_quantized_convolution", with({{"zero_point", 200}}), {x, codes, scales, bias}},
        expected(in_float64(x) - 200, weights));
  }
  const Tensor floats = reshape(exact_runs(2, 120, 120), image);
  check_both_ways(
      {"_quantized_convolution", window, {floats - (floats > 0) * 0.1, codes, scales, bias}},
      expected(floats, weights));
  for (const int bits : {8, 4}) {
    const GroupedWeights grouped(6, 12, 8, bits);
    Tensors inputs = grouped.after(floats + 0.1);
    inputs.push_back(bias);
    check_both_ways({"_quantized_convolution", with({{"group_size", 8}, {"bits", bits}}), inputs},
                    expected(floats + 0.1, reshape(grouped.matrix, filters)), 1e-6);
  }
}

TEST_CASE("a quantized embedding decodes only the rows that it gives", "[ops][quantized]") {
  const Tensor ids = Tensor::from(Floats{3, 0, -1, 500, 7, 3}, {2, 3});
  const Options sizes{{"input_dim", 300}, {"output_dim", 11}};
  for (const int bits : {8, 4}) {
    const GroupedWeights table(300, 11, 8, bits);
    const OperatorCall lookup{"_quantized_embedding",
                              {{"output_dim", 11}, {"group_size", 8}, {"bits", bits}},
                              table.after(ids)};
    check_both_ways(lookup, call("Embedding", {ids, table.matrix}, sizes));
    const Symbol graph = lookup.lowered();
    for (const Node& node : graph.nodes()) {
      if (!node.is_variable()) CHECK(node.output_specs()[0].shape.num_elements() < 300 * 6);
    }
  }
  const Tensor codes = pattern({300, 11}, -128, 256, DType::int8);
  const Tensor scales = pattern({300}, 1, 9);
  check_both_ways(
      {"_quantized_embedding", {{"output_dim", 11}}, {ids, codes, scales}},
      call("Embedding", {ids, cast(codes, DType::float32) * expand_dims(scales, 1)}, sizes));
}

TEST_CASE("quantized operators refuse what their kernels cannot take", "[ops][quantized]") {
  const Tensor x = ones({2, 16});
  const Tensor bytes = cast(x, DType::uint8);
  const Tensor weights = cast(x, DType::int8);
  const Tensor scales = ones({2});
  const Tensor narrow_scales = ones({2, 2}, DType::bfloat16);
  const auto product = [](const Tensors& inputs, const Options& attrs) {
    return error_of([&] { invoke("core.quantized_matmul", inputs, attrs); });
  };
  for (const double scale : {0.0, -1.0, 1e-39, 3e38, HUGE_VAL}) {
    CHECK_ERROR(invoke("_quantize", {x}, {{"scale", scale}, {"zero_point", 0}}), says("'scale'"));
  }
  CHECK_ERROR(invoke("core.dequantize", {x}, {{"scale", 1}, {"zero_point", 0}}), says("uint8"));
  CHECK_THAT(product({bytes, weights, scales}, product_attrs(256)), says("from 0 to 255"));
  CHECK_THAT(product({x, weights, scales}, product_attrs(1)), says("must be 0"));
  CHECK_THAT(product({x, weights, scales}, product_attrs(0, 12)), says("multiple of 8"));
  CHECK_THAT(product({x, weights, scales}, product_attrs(0, 0, 4)), says("need a 'group_size'"));
  CHECK_THAT(product({x, weights, scales}, product_attrs(0, 0, 2)), says("8 or 4"));
  CHECK_THAT(product({x, weights, ones({3})}, product_attrs(0)), says("'scales' has shape"));
  CHECK_THAT(product({x, bytes, scales}, product_attrs(0)), says("'weights' is uint8"));
  CHECK_THAT(product({x, weights, ones({2, 2})}, product_attrs(0, 8)), says("bfloat16"));
  CHECK_THAT(product({bytes, weights, narrow_scales}, product_attrs(0, 8)), says("of float32"));
  CHECK_THAT(product({cast(x, DType::float16), weights, scales}, product_attrs(0)), says("cast"));
  CHECK_THAT(product({x, ones({2, 8}, DType::uint8), narrow_scales, ones({15}, DType::int8)},
                     product_attrs(0, 8, 4)),
             says("'levels' has shape"));
  CHECK_THAT(product({ones({2, 0}), ones({2, 0}, DType::int8), scales}, product_attrs(0)),
             says("at least one element"));

  const Shape long_line{1, 65'537, 1};
  const Tensors too_long{ones(long_line, DType::uint8), ones(long_line, DType::int8), ones({1})};
  CHECK_ERROR(invoke("_quantized_convolution", too_long, {{"kernel", Shape{1}}, {"no_bias", true}}),
              says("65537 terms"));
  CHECK_THAT(product({flatten(too_long[0]), flatten(too_long[1]), too_long[2]}, product_attrs(0)),
             says("65537 terms"));
  CHECK_ERROR(invoke("_quantized_dense", {x, weights, scales, ones({3})}), says("the bias"));
  CHECK_ERROR(invoke("_quantized_embedding", {x, ones({0, 4}, DType::int8), ones({0})},
                     {{"output_dim", 4}}),
              says("no rows"));
}

TEST_CASE("a gradient through a quantized layer is an error", "[ops][quantized]") {
  Tensor x = ones({2, 4});
  x.attach_grad();
  const autograd::Record recording;
  const Tensor y =
      call("_quantized_dense", {x, ones({3, 4}, DType::int8), ones({3})}, {{"no_bias", true}});
  CHECK_ERROR(y.backward(), says("_quantized_dense") && says("train the float model"));
}

TEST_CASE("a gradient through codes is an error, even beside a path of floats",
          "[ops][quantized]") {
  const Options attrs{{"scale", 1}, {"zero_point", 0}};
  Fn net([&](const Tensor& x) {
    return x + call("_dequantize", {transpose(call("_quantize", {x}, attrs))}, attrs);
  });
  net.hybridize({.active = GENERATE(false, true)});
  Tensor x = ones({2, 2});
  x.attach_grad();
  const autograd::Record recording;
  const Tensor y = net(x);
  CHECK_ERROR(y.backward(), says("train the float model"));
}

}  // namespace
}  // namespace parton::test
