#include <algorithm>
#include <cmath>
#include <numeric>

#include <parton/autograd.h>
#include <parton/generation.h>

#include "base/error.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// A long prompt goes in parts, which bounds the memory of a call.
constexpr std::int64_t most_tokens_of_a_call = 512;
constexpr std::int64_t most_tokens_reserved_ahead = 1024;

std::int64_t likeliest(std::span<const float> logits) {
  require(!logits.empty(), "there are no logits to choose from");
  std::size_t best = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] <= logits[best]) continue;
    best = i;
    if (std::isnan(logits[i])) break;
  }
  if (!std::isfinite(logits[best])) {
    throw InvalidValue(fmt::format("the logit of token {} is {}", best, logits[best]));
  }
  return static_cast<std::int64_t>(best);
}

Tensor logits_after(Block& model, std::span<const std::int64_t> tokens, KVCache& cache) {
  Tensor logits;
  while (!tokens.empty()) {
    const std::int64_t count = std::min(std::ssize(tokens), most_tokens_of_a_call);
    const std::vector<std::int64_t> part(tokens.begin(), tokens.begin() + count);
    logits = model(Tensor::from(part, {1, count}), cache);
    tokens = tokens.subspan(count);
  }
  return converted(logits, DType::float32);
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options) : options_(options) {
  const auto& [temperature, top_k, top_p, seed] = options;
  require(temperature >= 0 && std::isfinite(temperature),
          "the temperature is {}, but must be 0 or more", temperature);
  require(top_k >= 0, "top_k is {}, but must be 0 or more", top_k);
  require(top_p > 0 && top_p <= 1, "top_p is {}, but must be above 0 and at most 1", top_p);
  require(temperature > 0 || (top_k == 0 && top_p == 1),
          "top_k and top_p need a temperature above 0; without one the likeliest token is taken");
}

std::int64_t Sampler::operator()(std::span<const float> logits) {
  const std::int64_t best = likeliest(logits);
  const auto& [temperature, top_k, top_p, seed] = options_;
  if (temperature == 0) return best;
  std::vector<std::int64_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto is_likelier = [&](std::int64_t a, std::int64_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  if (top_k > 0 && top_k < std::ssize(tokens)) {
    std::ranges::partial_sort(tokens, tokens.begin() + top_k, is_likelier);
    tokens.resize(top_k);
  } else if (top_p < 1) {
    std::ranges::sort(tokens, is_likelier);
  }
  std::vector<double> reached;  // The running sum of the weights.
  reached.reserve(tokens.size());
  double total = 0;
  for (const std::int64_t token : tokens) {
    total += std::exp((double{logits[token]} - logits[best]) / options_.temperature);
    reached.push_back(total);
  }
  total = *std::ranges::lower_bound(reached, top_p * total);
  return tokens[std::ranges::upper_bound(reached, random_fraction(seed, draws_++) * total) -
                reached.begin()];
}

std::vector<std::int64_t> generate(Block& model, std::span<const std::int64_t> prompt,
                                   const GenerateOptions& options) {
  KVCache cache(std::ssize(prompt) +
                std::clamp<std::int64_t>(options.max_tokens, 0, most_tokens_reserved_ahead));
  return generate(model, prompt, options, cache);
}

std::vector<std::int64_t> generate(Block& model, std::span<const std::int64_t> prompt,
                                   const GenerateOptions& options, KVCache& cache) {
  require(!prompt.empty(), "generate: the prompt has no tokens");
  require(options.max_tokens > 0, "generate: max_tokens is {}, but must be positive",
          options.max_tokens);
  Sampler sampler(options.sampling);
  const autograd::Pause unrecorded;
  std::vector<std::int64_t> tokens;
  for (;; prompt = std::span(tokens).last(1)) {
    const Tensor logits = logits_after(model, prompt, cache);
    const std::int64_t token = sampler(logits.values().last(logits.shape()[-1]));
    tokens.push_back(token);
    const bool is_wanted = !options.on_token || options.on_token(token);
    if (!is_wanted || std::ssize(tokens) == options.max_tokens ||
        std::ranges::count(options.end_tokens, token) > 0) {
      return tokens;
    }
  }
}

}  // namespace parton
