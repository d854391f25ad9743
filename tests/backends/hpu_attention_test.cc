// hpu's fused attention and RMSNorm, against the default kernels.
#include "backends/on_hpu.h"

namespace parton::test {
namespace {

TEST_CASE("hpu fuses attention, forward and backward, on every instruction set", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(32, 128, 256, 512);
  const auto [queries, keys, features] = GENERATE(table<std::int64_t, std::int64_t, std::int64_t>(
      {{1, 200, 70}, {2, 3, 1}, {45, 45, 16}, {130, 210, 7}}));
  const AttentionAttrs attrs = GENERATE(
      values<AttentionAttrs>({{.heads = 3, .kv_heads = 3},
                              {.heads = 3, .kv_heads = 1, .causal = true, .dropout = 0.2},
                              {.heads = 2, .kv_heads = 2, .causal = true, .window = 100}}));
  const std::int64_t groups = attrs.kv_heads.value_or(0);
  CAPTURE(bits, queries, groups);
  Tensors inputs{random::normal({2, queries, attrs.heads * features}),
                 random::normal({2, keys, groups * features}),
                 random::normal({2, keys, groups * (features + 1)}),
                 random::uniform({2, groups == 3 ? 1 : queries, keys}) > 0.3};
  Fn net(
      [attrs](const Tensors& in) { return Tensors{attention(in[0], in[1], in[2], attrs, in[3])}; });
  const Options options{{"max_vector_bits", bits}, {"strict", true}};
  const Strings kernels = run_on_hpu(net, inputs, options);
  CHECK(has_kernel(kernels, "fused attention"));
  CHECK(!has_kernel(kernels, "copy"));

  const Tensor dy = random::normal({2, queries, attrs.heads * (features + 1)});
  for (int i = 0; i < 3; ++i) inputs[i].attach_grad();
  const auto train = [&] {
    random::seed(9);
    const autograd::Record recording;
    const Tensor y = net(inputs)[0];
    Tensors all = autograd::grad({y}, {inputs[0], inputs[1], inputs[2]}, {.head_grads = {dy}});
    all.push_back(y);
    return all;
  };
  const std::int64_t fallbacks = metrics().cpu_fallbacks;
  const Tensors actual = train();
  CHECK(metrics().cpu_fallbacks == fallbacks);
  net.hybridize({.active = false});
  const Tensors expected = train();
  for (int i = 0; i < 4; ++i) CHECK(relative_error(actual[i], expected[i]) <= 2e-5);
}

TEST_CASE("hpu's attention takes memory in proportion to the length, in training too", "[hpu]") {
  NEEDS_BACKEND("hpu");
  constexpr std::int64_t length = 3000;
  Tensor x = random::normal({1, length, 4});
  x.attach_grad();
  Fn net([](const Tensor& in) { return attention(in, in, in, {.causal = true}); });
  net.hybridize({.backend = "hpu", .static_alloc = true}, {{"strict", true}});
  const ThreadCount one(1);
  const std::size_t before = memory_stats().live_bytes;
  const autograd::Record recording;
  net(x).backward();
  CHECK(memory_stats().live_bytes - before < length * length / 2);  // The arenas are still held.
}

TEST_CASE("hpu gives attention that a graph spells out the same kernel", "[hpu]") {
  NEEDS_BACKEND("hpu");
  const Tensors inputs{random::normal({6, 20, 8}), random::normal({6, 33, 8}),
                       random::normal({6, 33, 5}), random::uniform({2, 1, 20, 33}) > 0.5,
                       floor(random::uniform({6, 20}) * 5)};
  using Weigh = std::function<Tensor(const Tensor& scores, const Tensors& in)>;
  const auto by_head = [](const Tensor& x) { return reshape(x, {-4, 2, 3, 0, 0}); };
  const auto merged = [](const Tensor& x) { return reshape(x, {-3, 0, 0}); };
  const auto masked = [](const Tensor& x, const Tensors& in, double fill) {
    return where(broadcast_like(in[3], x), x, ones_like(x) * fill);
  };
  const std::vector<std::pair<bool, Weigh>> forms{
      {true, [](const Tensor& s, const Tensors&) { return softmax(s); }},
      {true, [](const Tensor& s, const Tensors&) { return softmax(0.5 * s / 3); }},
      {true,
       [&](const Tensor& s, const Tensors& in) {
         return softmax(merged((in[3] - 1) * 1e4 + by_head(s * 0.3)));
       }},
      {true, [&](const Tensor& s,
                 const Tensors& in) { return merged(softmax(masked(by_head(s), in, -1e18))); }},
      {true,
       [&](const Tensor& s, const Tensors& in) {
         return merged(softmax(masked(by_head(s), in, -2) + in[3]));
       }},
      {true,
       [](const Tensor& s, const Tensors& in) {
         return invoke("softmax", {s, cast(in[4], DType::int32)}, {{"use_length", true}})[0];
       }},
      // These are other functions.
      {false, [](const Tensor& s, const Tensors&) { return softmax(s, 1); }},
      {false,
       [&](const Tensor& s, const Tensors& in) {
         return merged(softmax(masked(by_head(s) + in[3], in, -2)));
       }},
      {false, [&](const Tensor& s, const Tensors& in) {
         return merged(softmax((by_head(s) + in[3]) * 3));
       }}};
  for (std::size_t i = 0; i < forms.size(); ++i) {
    CAPTURE(i);
    Fn net([&](const Tensors& in) {
      return Tensors{
          batch_dot(forms[i].second(batch_dot(in[0], in[1], {.transpose_b = true}), in), in[2])};
    });
    const Strings kernels = run_on_hpu(net, inputs);
    CHECK(has_kernel(kernels, "fused attention") == forms[i].first);
    CHECK(std::ranges::count(kernels, "softmax") == (forms[i].first ? 0 : 1));
  }
}

TEST_CASE("hpu keeps attention's weights where something else reads them", "[hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensors& in) {
    const Tensor weights = softmax(batch_dot(in[0], in[0], {.transpose_b = true}));
    return Tensors{batch_dot(weights, in[0]), weights};
  });
  CHECK(!has_kernel(run_on_hpu(net, {random::normal({2, 9, 4})}), "fused attention"));
}

TEST_CASE("hpu computes an RMSNorm in one kernel", "[hpu]") {
  NEEDS_BACKEND("hpu");
  nn::RMSNorm norm;
  const Tensor x = random::normal({3, 5, 37}) + 2;
  randomize(norm, x);
  CHECK(run_on_hpu(norm, {x}) == Strings{"fused RMSNorm"});
}

}  // namespace
}  // namespace parton::test
