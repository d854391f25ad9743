// Attention in one kernel, forward or backward, whose memory is linear in the number of keys.
#pragma once

#include <array>

#include "program.h"

namespace parton::hpu {

/// The attributes of `core.attention`.
struct AttentionRules {
  float scale;
  bool causal;
  Index window;
  float fill;
  float dropout;
};

/// Attention's inputs, as batch x heads x tokens x features. Queries, keys, values and results must
/// be dense along the features.
struct AttentionViews {
  View queries;
  View keys;
  View values;
  View mask{};
  View bias{};
  View past_keys{};
  View past_values{};
  View past_length{};
  View random_key{};
};

void add_attention(Program& program, const AttentionRules& rules, const AttentionViews& views,
                   const View& result);
/// `gradients` are those of the queries, keys and values.
void add_attention_gradient(Program& program, const AttentionRules& rules,
                            const AttentionViews& views, const View& result_gradient,
                            const std::array<View, 3>& gradients);

}  // namespace parton::hpu
