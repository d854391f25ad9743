// Choosing tokens, and the loop around a model.
#include <cmath>

#include "gluon/tiny_decoder.h"

namespace parton::test {
namespace {

TEST_CASE("a sampler draws with the probabilities that its options leave") {
  const auto [options, expected] = GENERATE(table<SamplingOptions, Floats>(
      {{{}, {0, 1, 0, 0, 0}},
       {{.temperature = 1}, {0.1F, 0.4F, 0, 0.2F, 0.3F}},
       {{.temperature = 0.5}, {1 / 30.0F, 16 / 30.0F, 0, 4 / 30.0F, 9 / 30.0F}},
       {{.temperature = 1, .top_k = 3}, {0, 4 / 9.0F, 0, 2 / 9.0F, 3 / 9.0F}},
       {{.temperature = 1, .top_p = 0.6}, {0, 4 / 7.0F, 0, 0, 3 / 7.0F}},
       {{.temperature = 1, .top_k = 2, .top_p = 0.5}, {0, 1, 0, 0, 0}},
       {{.temperature = 1e-300}, {0, 1, 0, 0, 0}}}));
  const Floats logits = (log(vector_of({1, 4, 0, 2, 3})) + 100).to_vector();
  constexpr int draws = 20'000;
  Sampler sampler(options);
  Floats shares(logits.size());
  for (int i = 0; i < draws; ++i) shares[sampler(logits)] += 1.0F / draws;
  check_elements(vector_of(shares), vector_of(expected), 0.1, 0);
}

TEST_CASE("a sampler refuses nonsense") {
  CHECK_ERROR(Sampler({.temperature = -1}), says("temperature"));
  CHECK_ERROR(Sampler({.temperature = 1, .top_p = 0}), says("top_p"));
  CHECK_ERROR(Sampler({.top_k = 5}), says("need a temperature"));
  CHECK_ERROR(Sampler()(Floats{1, NAN, 3}), says("token 1 is nan"));
  CHECK_ERROR(Sampler()(Floats{NAN, 3}), says("token 0 is nan"));
}

TEST_CASE("generation follows its seed, and stops where it is told") {
  TinyDecoder tiny("llama");
  const auto prompt = slice_axis(tiny.answers["ids"], 0, 0, 1).to_vector<std::int64_t>();
  const auto greedy = tiny.answers["greedy"].to_vector<std::int64_t>();
  const auto drawn = [&](std::uint64_t seed) {
    return generate(tiny.net, prompt,
                    {.max_tokens = 20, .sampling = {.temperature = 2, .seed = seed}});
  };
  CHECK(drawn(1) == drawn(1));
  CHECK(drawn(1) != drawn(2));
  CHECK(generate(tiny.net, prompt, {.end_tokens = {greedy[3]}}) ==
        std::vector(greedy.begin(), std::ranges::find(greedy, greedy[3]) + 1));
  int seen = 0;
  CHECK(generate(tiny.net, prompt, {.on_token = [&](std::int64_t) { return ++seen < 2; }}).size() ==
        2);

  KVCache cache;
  const auto first = generate(tiny.net, prompt, {.max_tokens = 5}, cache);
  CHECK(generate(tiny.net, std::span(first).last(1), {.max_tokens = 11}, cache) ==
        std::vector(greedy.begin() + 5, greedy.end()));
  CHECK_ERROR(generate(tiny.net, {}), says("no tokens"));
}

TEST_CASE("a prompt that goes in parts gives the token that it gives whole") {
  TinyDecoder tiny("qwen2");
  const Tensor ids = cast(floor(random::uniform({1, 600}) * 16), DType::int64);
  CHECK(generate(tiny.net, ids.values<std::int64_t>(), {.max_tokens = 1})[0] ==
        argmax(slice_axis(tiny.net(ids), 1, 599), 2).item<std::int64_t>());
}

}  // namespace
}  // namespace parton::test
