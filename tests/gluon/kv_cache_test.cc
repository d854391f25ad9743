// KVCache: tokens that come in parts give what they give at once.
#include "devices/on_mock.h"
#include "gluon/tiny_decoder.h"

namespace parton::test {
namespace {

template <class Sequence = nn::HybridSequential>
Sequence causal_layers() {
  Sequence net;
  net.add(nn::MultiHeadAttention(8, 4,
                                 {.causal = true, .kv_heads = 2, .rotary = rotary_frequencies(2)}));
  net.add(nn::MultiHeadAttention(8, 2, {.causal = true, .window = 40, .head_units = 2}));
  net.initialize(init::Xavier());
  return net;
}

Tensor tokens_of(const Tensor& x, int begin, int end) { return slice_axis(x, 1, begin, end); }

TEST_CASE("a cache grows by itself, in every mode") {
  nn::HybridSequential net = causal_layers();
  const Tensor x = random::normal({2, 230, 8});
  const Tensor expected = net(x);
  in_every_mode(net, [&] {
    KVCache cache;
    Tensors parts;
    for (const int end : {3, 4, 64, 65, 200, 201, 230}) {
      parts.push_back(net(tokens_of(x, static_cast<int>(cache.length()), end), cache));
    }
    CHECK_CLOSE(concat(parts, 1), expected);
    CHECK(cache.capacity() == 256);
  });
}

TEST_CASE("hybridized children of a plain block share one cache") {
  auto net = causal_layers<nn::Sequential>();
  const Tensor x = random::normal({1, 6, 8});
  const Tensor expected = net(x);
  net.hybridize();
  KVCache cache;
  for (int i = 0; i < 6; ++i)
    CHECK_CLOSE(net(tokens_of(x, i, i + 1), cache), tokens_of(expected, i, i + 1));
}

TEST_CASE("a new token compiles nothing, and does not copy the cache") {
  NEEDS_BACKEND("hpu");
  TinyDecoder tiny("llama");
  tiny.net.hybridize({.backend = "hpu", .static_alloc = true}, {{"strict", true}});
  KVCache cache(100'000);
  tiny.net(tiny.ids(0, 4), cache);
  tiny.net(tiny.ids(4, 5), cache);
  const Metrics before = metrics();
  for (int token = 5; token < 12; ++token) tiny.net(tiny.ids(token, token + 1), cache);
  CHECK(metrics().traces == before.traces);
  CHECK(metrics().plans == before.plans);
  CHECK(metrics().recipes_compiled == before.recipes_compiled);
  CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);

  const auto allocations_of_a_token = [&] {
    const std::int64_t count = memory_stats().allocations;
    tiny.net(tiny.ids(0, 1), cache);
    return memory_stats().allocations - count;
  };
  const std::int64_t in_place = allocations_of_a_token();
  const KVCache sharer = cache;
  CHECK(allocations_of_a_token() == in_place + 1);
  CHECK(allocations_of_a_token() == in_place);
  CHECK(sharer.length() == 13);
}

TEST_CASE("a copy of a cache goes on by itself, and a truncated one forgets even NaN") {
  nn::HybridSequential net = causal_layers();
  const Tensor x = random::normal({2, 9, 8});
  const Tensor expected = tokens_of(net(x), 8, 9);
  in_every_mode(net, [&] {
    KVCache cache;
    net(tokens_of(x, 0, 6), cache);
    KVCache fork = cache;
    net(tokens_of(x, 6, 8), cache);
    net(full({2, 5, 8}, NAN), fork);
    CHECK_CLOSE(net(tokens_of(x, 8, 9), cache), expected);
    fork.truncate(6);
    CHECK_CLOSE(tokens_of(net(tokens_of(x, 6, 9), fork), 2, 3), expected);
  });
}

TEST_CASE("a call that fails leaves the cache as it was") {
  TinyDecoder tiny("mistral");
  TinyDecoder other("gpt2");
  in_every_mode(tiny.net, [&] {
    KVCache cache;
    tiny.net(tiny.ids(0, 5), cache);
    CHECK_ERROR(tiny.net(ones({3, 1}), cache), says("another batch size"));
    CHECK_ERROR(other.net(ones({2, 1}), cache), says("clear() it first"));
    CHECK_ERROR(tiny.net({tiny.ids(5, 6), ones({2, 3})}, cache)[0].data(), says("mask must cover"));
    CHECK_ERROR(tiny.net(full({2, 1}, 1e6), cache).data(), says("an index"));
    CHECK(cache.length() == 5);
    CHECK_CLOSE(tiny.net(tiny.ids(5, 6), cache), tiny.logits(5));
  });
}

TEST_CASE("a call with a cache passes over no override") {
  struct Residual : nn::HybridSequential {
    Tensors forward_many(const Tensors& in) override {
      return {in[0] + HybridSequential::forward_many(in)[0]};
    }
  };
  struct Doubled : nn::MultiHeadAttention {
    Doubled() : MultiHeadAttention(8, 2, {.causal = true, .head_units = 2}) {}
    Tensors forward_many(const Tensors& in) override {
      return {MultiHeadAttention::forward_many(in)[0] * 2};
    }
  };
  Residual net = causal_layers<Residual>();
  net.add(Doubled()).initialize(init::Xavier());
  const Tensor x = random::normal({2, 5, 8});
  const Tensor expected = net(x);
  in_every_mode(net, [&] {
    KVCache cache;
    const Tensor first = net(tokens_of(x, 0, 4), cache);
    CHECK_CLOSE(concat({first, net(tokens_of(x, 4, 5), cache)}, 1), expected);
  });
}

TEST_CASE("a cache that would be ignored or misread is refused") {
  struct Forgetful : HybridBlock {
    nn::MultiHeadAttention& layer = add("layer", nn::MultiHeadAttention(4, 1, {.causal = true}));
    bool reads_length = false;
    Tensors forward_cached(const Tensors& in, KVCache& cache) override {
      return {layer(in[0] + static_cast<double>(reads_length ? cache.length() : 0)), in[0]};
    }
  } net;
  net.initialize();
  const Tensor x = ones({1, 2, 4});
  KVCache cache;
  CHECK(net({x}).size() == 2);
  CHECK_ERROR(net({x}, cache), says("no attention layer got the cache"));
  net.reads_length = true;
  CHECK_ERROR(net({x}, cache), says("positions()"));
  nn::HybridSequential dense;
  dense.add(nn::Dense(2)).initialize();
  CHECK_ERROR(dense(x, cache), says("Dense takes no KVCache"));
  nn::HybridConcatenate branches;
  branches.add(causal_layers());
  CHECK_ERROR(branches(x, cache), says("takes no KVCache"));
  nn::MultiHeadAttention two_way(4, 1);
  two_way.initialize();
  CHECK_ERROR(two_way(x, cache), says("only a causal one"));
  CHECK_ERROR(cache.truncate(1), says("holds 0 tokens"));
  CHECK_ERROR(KVCache(-1), says("capacity"));
}

TEST_CASE("gradients reach the new tokens of a call with a cache") {
  nn::HybridSequential net = causal_layers();
  const Tensor past = random::normal({1, 5, 8});
  Tensor fresh = random::normal({1, 3, 8});
  fresh.attach_grad();
  const auto gradient_of = [&](const std::function<Tensor()>& call) {
    const autograd::Record recording;
    return autograd::grad({square(call())}, {fresh})[0];
  };
  const Tensor expected = gradient_of([&] {
    return tokens_of(net(concat({past, fresh}, 1)), 5, 8);
  });
  in_every_mode(net, [&] {
    KVCache cache;
    net(past, cache);
    CHECK_CLOSE(gradient_of([&] { return net(fresh, cache); }), expected);
  });
}

TEST_CASE("a cache stays on the device that computed it") {
  const Mock mock;
  TinyDecoder tiny("llama");
  GENERATE(true, false) ? tiny.net.hybridize({.backend = mock.name()}) : tiny.net.to(mock.device());
  KVCache cache(4096);
  for (const int token : {0, 1, 2}) tiny.net(tiny.ids(token, token + 1), cache).data();
  const Tensor ids = tiny.ids(3, 4);
  Tensor logits;
  const Traffic traffic = traffic_of([&] { (logits = tiny.net(ids, cache)).data(); });
  CHECK_CLOSE(logits, tiny.logits(3));
  CHECK(traffic.launches > 0);
  CHECK(traffic.fallbacks == 0);
  CHECK(traffic.up < 200);
  CHECK(traffic.down < size_in_bytes(logits) + 200);
}

}  // namespace
}  // namespace parton::test
