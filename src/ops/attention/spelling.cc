// Attention in MXNet's operators, for any shapes. Positions are float32.
#include <parton/rewrite.h>

#include "graph/analysis.h"
#include "ops/attention/attention.h"

namespace parton::ops {
namespace {

class AttentionSpelling {
 public:
  explicit AttentionSpelling(const AttentionForm& form) : form_(form) {
    for (int i = 0; i < form.count_inputs(); ++i) {
      inputs_.push_back(builder_.add(Node::variable("input")));
    }
    keys_ = by_head(inputs_[1], form.kv_heads);
    values_ = by_head(inputs_[2], form.kv_heads);
    key_positions_ = counted(inputs_[1], 1);
    count_ = op("_plus_scalar", {op("max", {key_positions_})}, {{"scalar", 1}});
    if (form.cache_slot) prepend_past(*form.cache_slot);
  }

  Symbol build() {
    const Value queries = by_head(scaled_queries(), form_.heads);
    Value scores = op("batch_dot", {queries, shared_out(keys_)}, {{"transpose_b", true}});
    if (form_.use_mask) scores = masked(scores);
    if (form_.causal) scores = causal(scores);
    Value weights = op("softmax", {scores}, {{"axis", -1}});
    if (form_.dropout > 0) weights = op("Dropout", {weights}, {{"p", form_.dropout}});
    const Value mixed = op("batch_dot", {weights, shared_out(values_)});
    return builder_.build({reshaped(with_heads_swapped(mixed), {0, 0, -3})});
  }

 private:
  Value op(std::string_view name, std::vector<Value> inputs, const Options& attrs = {}) {
    return builder_.add(Node::apply(name, "part", std::move(inputs), attrs));
  }
  Value reshaped(Value x, const Shape& shape) { return op("Reshape", {x}, {{"shape", shape}}); }
  Value as_float(Value x) { return op("Cast", {x}, {{"dtype", DType::float32}}); }
  Value with_heads_swapped(Value x) { return op("transpose", {x}, {{"axes", Shape{0, 2, 1, 3}}}); }
  Value by_head(Value x, Index heads) { return with_heads_swapped(reshaped(x, {0, 0, heads, -1})); }
  Value counted(Value x, int axis) {
    return op("_contrib_arange_like", {as_float(x)}, {{"axis", axis}});
  }
  Value joined(Value a, Value b, int axis) {
    return op("Concat", {a, b}, {{"dim", axis}, {"num_args", 2}});
  }
  Value shared_out(Value x) {
    const Index sharers = form_.heads / form_.kv_heads;
    return sharers == 1 ? x : op("repeat", {x}, {{"repeats", sharers}, {"axis", 1}});
  }
  Value where(Value table, Value scores, Value otherwise) {
    return op("where", {op("broadcast_like", {table, scores}), scores, otherwise});
  }

  Value scaled_queries() {
    if (form_.scale) return op("_mul_scalar", {inputs_[0]}, {{"scalar", *form_.scale}});
    return op("_contrib_div_sqrt_dim", {reshaped(inputs_[0], {0, 0, form_.heads, -1})});
  }

  // Unused cache entries get positions after the last key, where no query sees them.
  void prepend_past(Index slot) {
    const Value length = as_float(inputs_[form_.cache_input() + 1]);
    const auto past = [&](Index index) {
      const Options bounds{{"axis", 0}, {"begin", index}, {"end", index + 1}};
      return reshaped(op("slice_axis", {inputs_[form_.cache_input()]}, bounds), {-3, -2});
    };
    const Value past_keys = past(slot);
    const Value places = counted(past_keys, 2);
    count_ = op("broadcast_add", {count_, length});
    const Value moved_on =
        op("broadcast_mul", {op("broadcast_greater_equal", {places, length}), count_});
    const Value past_positions = op("broadcast_add", {places, moved_on});
    key_positions_ = joined(past_positions, op("broadcast_add", {key_positions_, length}), 0);
    keys_ = joined(past_keys, keys_, 2);
    values_ = joined(past(slot + 1), values_, 2);
  }

  Value masked(Value scores) {
    // Batch x 1 x (queries or 1) x keys, from either rank.
    Value allowed = op("Reshape", {op("expand_dims", {as_float(inputs_[3])}, {{"axis", 1}})},
                       {{"shape", Shape{-1, 1, 0, 0}}, {"reverse", true}});
    if (form_.long_mask) allowed = op("take", {allowed, key_positions_}, {{"axis", 3}});
    return where(allowed, scores,
                 op("_mul_scalar", {op("ones_like", {scores})},
                    {{"scalar", +AttentionForm::forbidden_score}}));
  }

  Value causal(Value scores) {
    const Value queries = counted(inputs_[0], 1);
    const Value from_last = op("broadcast_sub", {queries, op("max", {queries})});
    const Value ends = reshaped(op("broadcast_add", {from_last, count_}), {1, 1, -1, 1});
    const Value distance = op("broadcast_sub", {ends, reshaped(key_positions_, {1, 1, 1, -1})});
    Value visible = op("_greater_scalar", {distance}, {{"scalar", 0}});
    if (form_.window > 0) {
      const Value is_near = op("_lesser_equal_scalar", {distance}, {{"scalar", form_.window}});
      visible = op("elemwise_mul", {visible, is_near});
    }
    return where(visible, scores, op("log", {op("zeros_like", {scores})}));
  }

  const AttentionForm& form_;
  SymbolBuilder builder_;
  std::vector<Value> inputs_;
  Value keys_;
  Value values_;
  Value key_positions_;
  Value count_;  // Of all keys.
};

}  // namespace

Symbol attention_in_mxnet(const AttentionForm& form) {
  return remove_dead_nodes(AttentionSpelling(form).build());
}

}  // namespace parton::ops
