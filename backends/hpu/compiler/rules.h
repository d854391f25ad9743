// For each operator that hpu runs: when it can, and how.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "compiler/lowering.h"

namespace parton::hpu {

inline constexpr int channel_axis = 1;

/// Why a node cannot run on hpu, or nothing if it can.
using Objection = std::optional<std::string>;

struct Rule {
  /// Adds the node's kernels, and defines its outputs.
  std::function<void(Lowering& lowering, const Node& node)> lower;
  /// Asked about nodes whose tensors are all float32. Without it, they all run.
  std::function<Objection(const Node& node)> object{};
};
using Rules = std::map<std::string, Rule, std::less<>>;

void add_product_rules(Rules& rules);
void add_normalization_rules(Rules& rules);
void add_batch_norm_rules(Rules& rules);
void add_convolution_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_sum_rules(Rules& rules);
void add_pointwise_rules(Rules& rules);
void add_movement_rules(Rules& rules);

/// Replaces each LayerNorm that is spelled out in means and elementwise operators.
void override_layer_norms(Lowering& lowering);

}  // namespace parton::hpu
