// Continuing a text, token by token.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include <parton/block.h>

namespace parton {

/// How a token is chosen from logits. By default it is the likeliest (greedy). Temperature, top_k
/// and top_p apply in that order.
struct SamplingOptions {
  double temperature = 0;  ///< Above 0, the token is drawn from softmax(logits / temperature),
  std::int64_t top_k = 0;  ///< among that many of the likeliest, unless it is 0,
  double top_p = 1;        ///< and among the fewest of those whose probabilities reach this.
  std::uint64_t seed = 0;  ///< The same seed gives the same draws.
};

/// Chooses tokens, with a random sequence of its own.
class PARTON_API Sampler {
 public:
  /// Throws for a value out of range, and for `top_k` or `top_p` without a temperature.
  explicit Sampler(const SamplingOptions& options = {});
  /// Chooses a token from the logits of one position. Throws InvalidValue if a logit is NaN, or the
  /// largest is infinite.
  std::int64_t operator()(std::span<const float> logits);

 private:
  SamplingOptions options_;
  std::uint64_t draws_ = 0;
};

/// The optional arguments of generate().
struct GenerateOptions {
  std::int64_t max_tokens = 256;
  std::vector<std::int64_t> end_tokens{};  ///< Generation stops after any of these.
  SamplingOptions sampling{};
  /// Gets each token as soon as it is chosen. If it returns false, that token is the last.
  std::function<bool(std::int64_t token)> on_token{};
};

/// The tokens that follow `prompt`, which must not be empty. `model` takes int64 ids, 1 x length,
/// and a KVCache. It gives logits along its last axis, for the last token or for all.
PARTON_API std::vector<std::int64_t> generate(Block& model, std::span<const std::int64_t> prompt,
                                              const GenerateOptions& options = {});
/// The same, continuing from the tokens in `cache`, as in a conversation. The cache gains the
/// prompt, and all new tokens but the last, which should start the next prompt.
PARTON_API std::vector<std::int64_t> generate(Block& model, std::span<const std::int64_t> prompt,
                                              const GenerateOptions& options, KVCache& cache);

/// The ids that end a text, as a Hugging Face model folder's "generation_config.json" or
/// "config.json" gives them.
PARTON_API std::vector<std::int64_t> read_end_tokens(const std::filesystem::path& folder);

}  // namespace parton
