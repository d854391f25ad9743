// hpu's options: packing, tuning, operator override and bfloat16.
#include "backends/on_hpu.h"

namespace parton::test {
namespace {

TEST_CASE("pack_ahead=false keeps no copy of the weights", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net;
  for (int layer = 0; layer < 3; ++layer) net.add(nn::Dense(256));
  const Tensor x = random::normal({2, 256});
  randomize(net, x);
  const std::size_t before = memory_stats().live_bytes;
  CHECK(std::ranges::count(run_on_hpu(net, {x}, {{"pack_ahead", false}}), "packing of weights") >=
        3);
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("hpu flushes subnormals on all its threads, and restores their flags", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const ThreadCount limit(GENERATE(1, 4));
  nn::Dense net(64, {.use_bias = false});
  net.initialize(init::One());
  // Each input is subnormal, and their sum is normal.
  const Tensor x = full({5000, 64}, 0x1p-130);
  const auto result_with = [&](const Options& options) {
    CHECK(net.optimize_for(x, {.backend = "hpu", .clear = true}, options).claimed_nodes() == 1);
    return net(x).to_vector();
  };
  CHECK(result_with({}) == Floats(x.shape().num_elements(), 0));
  CHECK(result_with({{"flush_subnormals", false}}) == Floats(x.shape().num_elements(), 0x1p-124F));
  result_with({});
  const volatile float subnormal = 0x1p-130F;
  CHECK(subnormal * 64 == 0x1p-124F);
}

TEST_CASE("float16's subnormals are normal in float32, and hpu keeps them", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Options options{{"max_vector_bits", GENERATE(512, 128, 32)}};
  const Tensor small = reshape(arange(0, 1024) * 0x1p-24, {1024, 1});
  const Tensor weights = cast(small, DType::float16);
  Fn net([&](const Tensors& in) {
    return Tensors{cast(cast(in[0], DType::float16), DType::float32),
                   fully_connected(in[1], cast(weights, DType::float32))};
  });
  const Tensors inputs{small, ones({1, 1})};
  CHECK(net.optimize_for(inputs, {.backend = "hpu"}, options).left_out.empty());
  for (const Tensor& y : net(inputs)) CHECK(y.to_vector() == small.to_vector());
}

TEST_CASE("tune measures each convolution once, and keeps its choice", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const TempFolder folder;
  const Environment cache("PARTON_RECIPE_CACHE", (folder / "").string());
  nn::Conv2D net(17, 3, {.padding = {1, 1}});
  const Tensor x = random::normal({1, 18, 9, 9});
  randomize(net, x);
  const Tensor expected = net(x);
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}, {{"tune", true}}).claimed_nodes() == 1);
  CHECK_CLOSE(net(x), expected);
  CHECK(std::ranges::count_if(folder.files(), [&](const std::string& file) {
          return read_file(folder / file).find("hpu convolution") != std::string::npos;
        }) == 1);
}

Tensor spelled_layer_norm(const Tensors& in, int form) {
  const Tensor& x = in[0];
  const int axis = form == 3 ? 1 : -1;
  const Tensor average = mean(x, {axis}, true);
  const Tensor centered = x - average;
  const Tensor squares = form == 0   ? square(centered)
                         : form == 1 ? centered * centered
                                     : pow(x - average, 2);
  const Tensor variance = mean(squares, {axis}, true) + 1e-3;
  const Tensor y = form == 1 ? rsqrt(variance) * centered : centered / sqrt(variance);
  return form == 3 ? y : in[1] * y + in[2];
}

TEST_CASE("allow_op_override fuses LayerNorm and its spelled-out pattern", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Tensors inputs{random::normal({3, 5, 40}) + 2, random::normal({40}), random::normal({40})};
  const int form = GENERATE(0, 1, 2, 3);
  Fn spelled([&](const Tensors& in) { return Tensors{spelled_layer_norm(in, form)}; });
  CHECK(without_copies(run_on_hpu(spelled, inputs)) == Strings{"fused LayerNorm"});
  CHECK(std::ranges::count(run_on_hpu(spelled, inputs, {{"allow_op_override", false}}),
                           "fused LayerNorm") == 0);

  Fn stock([](const Tensors& in) { return Tensors{layer_norm(in[0], in[1], in[2])}; });
  CHECK(run_on_hpu(stock, inputs) == Strings{"fused LayerNorm"});
  CHECK_THAT(printed(stock.optimize_for(inputs, {.backend = "hpu", .clear = true},
                                        {{"allow_op_override", false}})),
             says("allow_op_override is false, so the stock kernel runs it"));
}

TEST_CASE("what only resembles a LayerNorm is left as it is", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int flaw = GENERATE(0, 1, 2);
  Fn net([&](const Tensors& in) {
    const Tensor centered = in[0] - mean(in[flaw == 0 ? 1 : 0], {1}, true);
    const Tensor y = centered / sqrt(mean(square(centered), {flaw == 1 ? 0 : 1}, true) + 1e-3);
    return flaw == 2 ? Tensors{y, centered} : Tensors{y};
  });
  const Strings kernels = run_on_hpu(net, {random::normal({6, 6}), random::normal({6, 6})});
  CHECK(std::ranges::count(kernels, "fused LayerNorm") == 0);
}

Tensor in_bfloat16(const Tensor& x) { return cast(cast(x, DType::bfloat16), DType::float32); }

TEST_CASE("bf16 rounds what is multiplied, and sums in float32", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(from_range(every_vector_width));
  const bool dot_products = GENERATE(true, false);
  const Tensor x = random::normal({2, 19, 9, 9});
  const Tensor filters = random::normal({21, 19, 3, 3});
  const Tensor grouped = random::normal({70, 6, 2, 3});
  const Tensor dense = random::normal({37, 19 * 81});
  const Tensor stored = cast(random::normal({37, 9}), DType::bfloat16);
  const Tensor bias = random::normal({37});
  const auto forward = [&](const Tensor& in, const auto& round) {
    const Tensor rows = round(reshape(in, {2, 19, 81}));
    const Tensor some = round(slice_axis(in, 1, 0, 12));
    return Tensors{convolution(round(in), round(filters), {}, {.pad = {1, 1}}),
                   convolution(round(in), round(filters), {}, {.stride = {2, 2}, .pad = {1, 2}}),
                   convolution(some, round(grouped), {}, {.dilate = {2, 1}, .groups = 2}),
                   fully_connected(round(in), round(dense), bias),
                   fully_connected(round(in), cast(stored, DType::float32), bias, false),
                   dot(rows, round(reshape(dense, {81, -1}))),
                   batch_dot(rows, rows, {.transpose_b = true}),
                   softmax(in)};
  };
  Fn net([&](const Tensors& in) { return forward(in[0], std::identity()); });
  const Tensors exact = net(Tensors{x});
  const PartitionReport report = net.optimize_for(x, {.backend = "hpu"},
                                                  {{"bf16", true},
                                                   {"strict", true},
                                                   {"max_vector_bits", bits},
                                                   {"dot_products", dot_products}});
  CHECK_THAT(printed(report), says("convolution in bfloat16") && says("dense in bfloat16"));
  const Tensors expected = forward(x, in_bfloat16);
  const Tensors actual = net(Tensors{x});
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK_CLOSE(actual[i], expected[i]);
    CHECK((relative_error(actual[i], exact[i]) > 1e-4) == (i + 1 < actual.size()));
  }
}

TEST_CASE("bf16 keeps packed weights in 16 bits, and parameters in 32", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const auto packed_bytes = [](bool bf16) {
    nn::Dense net(512);
    randomize(net, ones({1, 512}));
    const std::size_t before = memory_stats().live_bytes;
    REQUIRE(
        net.optimize_for(ones({1, 512}), {.backend = "hpu"}, {{"bf16", bf16}}).claimed_nodes() ==
        1);
    net(ones({1, 512}));
    CHECK(net.collect_params().at("weight").dtype() == DType::float32);
    return memory_stats().live_bytes - before;
  };
  CHECK(packed_bytes(false) - packed_bytes(true) == std::size_t{512} * 512 * 2);
}

TEST_CASE("the bf16 policy can be replaced", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Tensor x = random::normal({4, 30});
  const Tensor weight = random::normal({8, 30});
  Fn net([&](const Tensor& in) { return relu(fully_connected(in, weight)); });
  const Tensor exact = net(x);
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}, {{"bf16", true}, {"bf16_policy", "relu, dot"}})
              .claimed_nodes() == 2);
  const Tensor rounded = net(x);
  CHECK_SAME(rounded, in_bfloat16(rounded));
  CHECK(max(abs(rounded - exact) - exact / 255).item() <= 1e-5);
  CHECK_ERROR(net.optimize_for(x, {.backend = "hpu"}, {{"bf16_policy", "Convolushun"}}),
              says("bf16_policy: 'Convolushun' is not an operator"));
}

}  // namespace
}  // namespace parton::test
