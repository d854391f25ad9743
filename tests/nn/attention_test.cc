// Attention, rotary embeddings and RMSNorm on the default kernels, against their definitions.
#include <cmath>
#include <complex>

#include "support/support.h"

namespace parton::test {
namespace {

// Each head by itself, from products and a softmax, in float64.
Tensor attention_by_definition(const Tensors& qkv, const AttentionAttrs& attrs,
                               const Tensor& mask) {
  const auto heads_of = [&](int i, std::int64_t count) {
    return split(cast(qkv[i], DType::float64), static_cast<int>(count), 2);
  };
  const std::int64_t groups = attrs.kv_heads.value_or(attrs.heads);
  const Tensors q = heads_of(0, attrs.heads);
  const Tensors k = heads_of(1, groups);
  const Tensors v = heads_of(2, groups);
  const std::int64_t queries = q[0].shape()[1];
  const std::int64_t keys = k[0].shape()[1];
  std::vector<double> hidden;
  for (std::int64_t i = keys - queries; i < keys; ++i) {
    for (std::int64_t j = 0; j < keys; ++j) {
      const bool is_seen = !attrs.causal || (j <= i && (attrs.window == 0 || i - j < attrs.window));
      hidden.push_back(is_seen ? 0 : -HUGE_VAL);
    }
  }
  Tensors results;
  for (std::int64_t head = 0; head < attrs.heads; ++head) {
    const std::int64_t group = head * groups / attrs.heads;
    Tensor scores = batch_dot(q[head], k[group], {.transpose_b = true}) *
                    attrs.scale.value_or(std::pow(q[0].shape()[2], -0.5));
    if (mask.defined()) {
      const Tensor allowed =
          cast(mask.shape().rank() == 2 ? expand_dims(mask, 1) : mask, DType::float64);
      scores = scores * allowed + (allowed - 1) * 1e6;
    }
    scores += Tensor::from(hidden, {queries, keys});
    results.push_back(batch_dot(softmax(scores), v[group]));
  }
  return cast(concat(results, 2), DType::float32);
}

TEST_CASE("attention and its gradient are those of the definition") {
  const auto [queries, keys] =
      GENERATE(table<std::int64_t, std::int64_t>({{1, 1}, {5, 9}, {70, 70}}));
  const AttentionAttrs attrs = GENERATE(values<AttentionAttrs>(
      {{.heads = 4},
       {.heads = 4, .kv_heads = 2, .causal = true},
       {.heads = 4, .kv_heads = 1, .causal = true, .window = 3, .scale = 0.3}}));
  const int mask_rank = GENERATE(0, 2, 3);
  CAPTURE(queries, keys, attrs.kv_heads.value_or(0), mask_rank);
  const std::int64_t groups = attrs.kv_heads.value_or(4);
  Tensors qkv{random::normal({2, queries, 24}), random::normal({2, keys, groups * 6}),
              random::normal({2, keys, groups * 5})};
  for (Tensor& part : qkv) part.attach_grad();
  Tensor mask;
  if (mask_rank > 0)
    mask = random::uniform(mask_rank == 2 ? Shape{2, keys} : Shape{1, queries, keys}) > 0.4;
  const autograd::Record recording;
  const Tensor actual = attention(qkv[0], qkv[1], qkv[2], attrs, mask);
  const Tensor expected = attention_by_definition(qkv, attrs, mask);
  CHECK_CLOSE(actual, expected);
  const Tensor dy = random::normal(actual.shape());
  const Tensors gradients = autograd::grad({actual}, qkv, {.head_grads = {dy}});
  const Tensors wanted = autograd::grad({expected}, qkv, {.head_grads = {dy}});
  for (int i = 0; i < 3; ++i) check_elements(gradients[i], wanted[i], 1e-4, 1e-5);
}

TEST_CASE("attention's dropout is a dropout of the weights, forward and backward") {
  Tensors qkv{random::normal({2, 40, 8}), random::normal({2, 40, 8}), random::normal({2, 40, 8})};
  for (Tensor& part : qkv) part.attach_grad();
  const autograd::Record recording;
  random::seed(5);
  const Tensor actual = attention(qkv[0], qkv[1], qkv[2], {.scale = 0.5, .dropout = 0.3});
  random::seed(5);
  const Tensor weights = softmax(batch_dot(qkv[0], qkv[1], {.transpose_b = true}) * 0.5);
  const Tensor expected = batch_dot(dropout(weights, 0.3), qkv[2]);
  CHECK_CLOSE(actual, expected);
  const Tensors gradients = autograd::grad({square(actual)}, qkv);
  const Tensors wanted = autograd::grad({square(expected)}, qkv);
  for (int i = 0; i < 3; ++i) CHECK_CLOSE(gradients[i], wanted[i]);
}

TEST_CASE("attention has a second derivative") {
  Tensors qkv{random::normal({1, 4, 6}), random::normal({1, 4, 6}), random::normal({1, 4, 6})};
  for (Tensor& part : qkv) part.attach_grad();
  const AttentionAttrs attrs{.heads = 2, .causal = true};
  const autograd::Record recording;
  const auto curvature = [&](const Tensor& y) {
    return autograd::grad({square(autograd::grad({square(y)}, qkv, {.create_graph = true})[0])},
                          qkv)[1];
  };
  CHECK_CLOSE(curvature(attention(qkv[0], qkv[1], qkv[2], attrs)),
              curvature(attention_by_definition(qkv, attrs, {})));
}

TEST_CASE("attention says what is wrong with its operands") {
  const Tensor x = ones({2, 3, 8});
  CHECK_ERROR(attention(x, x, x, {.heads = 3}), says("divide into 3 heads"));
  CHECK_ERROR(attention(x, x, x, {.heads = 4, .kv_heads = 3}), says("do not divide among 3"));
  CHECK_ERROR(attention(x, x, x, {.window = 2}), says("if it is causal"));
  CHECK_ERROR(attention(ones({2, 4, 8}), x, x, {.causal = true}), says("4 queries for 3 keys"));
  CHECK_ERROR(attention(x, x, x, {}, ones({2, 4})), says("the mask is (2, 4)"));
  CHECK_ERROR(attention(x, x, x, {}, full({2, 3}, -1e9)), says("must be 0 or 1"));
  CHECK_ERROR(nn::MultiHeadAttention(8, 2, {.rotary = ones({3})}), says("rotary"));
}

TEST_CASE("a rotary embedding multiplies each pair by a complex number of length 1") {
  const Tensor x = random::normal({2, 3, 12});
  const Floats positions{0, 7, 1000};
  const Floats given = x.to_vector();
  Floats expected = given;
  for (int token = 0; token < 6; ++token) {
    for (const int pair : {0, 1, 2, 6, 7, 8}) {
      const int at = token * 12 + pair;
      const std::complex<double> turned =
          std::complex<double>(given[at], given[at + 3]) *
          std::polar(1.0, positions[token % 3] * std::pow(500, -(pair % 6) / 3.0));
      expected[at] = static_cast<float>(turned.real());
      expected[at + 3] = static_cast<float>(turned.imag());
    }
  }
  CHECK(relative_error(rotary_embedding(x, vector_of(positions), rotary_frequencies(6, 500)),
                       Tensor::from(expected, x.shape())) < 5e-5);
  CHECK_ERROR(rotary_embedding(x, vector_of({1}), rotary_frequencies(6)), says("(length,)"));
}

TEST_CASE("RMSNorm divides by the root mean square, even where float16 cannot hold the squares") {
  nn::RMSNorm norm({.epsilon = 0});
  norm.initialize();
  const Tensor x = Tensor::from(Floats{100, -700, 0, 2}, {2, 2});
  const Tensor expected = Tensor::from(Floats{0.2F, -1.4F, 0, std::sqrt(2.0F)}, {2, 2});
  in_every_mode(norm, [&] { CHECK_CLOSE(norm(x), expected); });
  norm.cast(DType::float16);
  CHECK_SAME(norm(cast(x, DType::float16)), cast(expected, DType::float16));
  CHECK_ERROR(norm(ones({2, 1})), says("1 features on axis 1, but the layer takes 2"));
}

TEST_CASE("an export spells attention in MXNet's operators, and reads back as the operator") {
  nn::MultiHeadAttention layer(8, 4, {.dropout = 0.1, .causal = true, .window = 3, .kv_heads = 2});
  layer.initialize(init::Xavier());
  layer.hybridize();
  const Tensor x = random::normal({2, 5, 8});
  const Tensors inputs{x, x, random::uniform({2, 5}) > 0.3};
  const Tensor expected = layer(inputs)[0];
  std::string json = layer.symbol().to_json();
  CHECK_THAT(json, !says(R"("op":"_attention")"));
  const Strings ops = ops_of(Symbol::from_json(json));
  CHECK(std::ranges::count(ops, "_attention") == 1);
  CHECK(std::ranges::count(ops, "softmax") + std::ranges::count(ops, "Dropout") == 0);

  // What the file says holds, and not what its hidden attributes claim.
  const std::string claim = R"("__spells_attr_window__":"3")";
  json.replace(json.find(claim), claim.size(), R"("__spells_attr_window__":"2")");
  TensorMap weights;
  for (const auto& [path, parameter] : layer.collect_params()) weights[path] = parameter->data();
  SymbolBlock spelled(Symbol::from_json(json), {"data0", "data1", "data2"}, weights);
  CHECK_CLOSE(spelled(inputs)[0], expected);
  CHECK(std::ranges::count(ops_of(spelled.symbol()), "_attention") == 0);
}

}  // namespace
}  // namespace parton::test
