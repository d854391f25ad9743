// ONNX's attention, with the operators that prepare its keys and keep them.
#include <parton/ops.h>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/nn/softmax.h"
#include "ops/onnx/definition.h"
#include "ops/shapes.h"

namespace parton::onnx {
namespace {

// From batch x tokens x features to batch x heads x tokens x features, unless it has four axes.
Tensor with_head_axis(const Call& call, const Tensor& x, std::string_view heads_key) {
  const Shape shape = x.shape();
  if (shape.rank() == 4) return x;
  require(shape.rank() == 3, "expected 3 or 4 axes, got {}", shape);
  const Index heads = call.integer(heads_key);
  require(heads > 0 && shape[2] % heads == 0, "{} features do not divide among {} heads", shape[2],
          heads);
  return core::transpose(core::reshape(x, {shape[0], shape[1], heads, shape[2] / heads}),
                         {0, 2, 1, 3});
}

Tensor without_head_axis(const Tensor& x) {
  const Shape shape = x.shape();
  return core::reshape(core::transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

// Each head `times` times in a row.
Tensor repeat_heads(const Tensor& x, Index times) {
  const Shape shape = x.shape();
  const Tensor single = core::reshape(x, ops::with_axis_inserted(shape, 2, 1));
  return core::reshape(core::broadcast(single, ops::with_axis_inserted(shape, 2, times)),
                       ops::with_axis_replaced(shape, 1, {shape[1] * times}));
}

// Which keys each query sees, in core.attention's terms.
class KeyVisibility {
 public:
  // `scores` is batch x heads x queries x keys.
  KeyVisibility(const Call& call, const TensorSpec& scores, Index past)
      : shape_(scores.shape), lowest_(core::scalar(-HUGE_VAL, scores.dtype)) {
    if (call.has("attn_mask")) read_mask(call.input("attn_mask"));
    const Tensor keys = core::coordinates(shape_, 3);
    Tensor offset = core::scalar(static_cast<double>(past), DType::int64);
    if (call.has("nonpad_kv_seqlen")) {
      require(!call.has("past_key"), "it cannot have both a past and 'nonpad_kv_seqlen'");
      const Tensor lengths = core::reshape(call.input("nonpad_kv_seqlen"), {shape_[0], 1, 1, 1});
      restrict_to(core::apply("less", {keys, lengths}));
      offset = lengths - static_cast<double>(shape_[2]);
    }
    const Index left = call.integer("left_window_size", -1);
    Index right = call.integer("right_window_size", -1);
    require(left >= -1 && right >= -1, "a window's size must be -1 or more");
    if (call.flag("is_causal")) right = 0;
    if (right == 0 && !mask.defined() && !bias.defined() && past + shape_[2] == shape_[3]) {
      is_causal = true;
      window = left < shape_[3] ? left + 1 : 0;
    }
    const Tensor ahead = keys - (core::coordinates(shape_, 2) + offset);
    if (left >= 0) restrict_to(core::apply("less_equal", -static_cast<double>(left), ahead));
    if (right >= 0) restrict_to(core::apply("less_equal", ahead, static_cast<double>(right)));
  }

  Tensor applied_to(Tensor scores) const {
    if (mask.defined()) scores = core::select(mask, scores, lowest_);
    return bias.defined() ? scores + bias : scores;
  }

  // ONNX gives zeros to a query that sees no key. This lets such a query see every key, so that no
  // NaN reaches a gradient. Returns which queries had a key, or nothing if all are sure to have
  // one.
  Tensor open_empty_rows() {
    if (is_causal || shape_[3] == 0 || !(mask.defined() || bias.defined())) return {};
    const Tensor zero = core::scalar(0, lowest_.dtype());
    const Tensor seen =
        bias.defined() ? core::apply("not_equal", {applied_to(zero), lowest_}) : mask;
    Tensor has_key = core::reduce("max", seen, {3});
    if (mask.defined()) mask = core::select(has_key, mask, core::scalar(1, DType::boolean));
    if (bias.defined()) bias = core::select(has_key, bias, zero);
    return has_key;
  }

  // Each has four axes, or is undefined.
  Tensor mask;
  Tensor bias;
  // If it is causal, these say all that the mask says.
  bool is_causal = false;
  Index window = 0;

 private:
  void read_mask(const Tensor& given) {
    const Shape shape = given.shape();
    require(shape.rank() >= 1 && shape.rank() <= 4 && shape[-1] <= shape_[3],
            "'attn_mask' is {}, but the scores are {}", shape, shape_);
    const Shape table = ops::joined(Shape::filled(4 - shape.rank(), 1), shape);
    for (int axis = 0; axis < 3; ++axis) {
      require(table[axis] == 1 || table[axis] == shape_[axis],
              "'attn_mask' is {}, but the scores are {}", shape, shape_);
    }
    const bool is_boolean = given.dtype() == DType::boolean;
    const Tensor hidden = is_boolean ? core::scalar(0, DType::boolean) : lowest_;
    (is_boolean ? mask : bias) =
        core::pad(core::cast(core::reshape(given, table), hidden.dtype()), hidden, {0, 0, 0, 0},
                  {0, 0, 0, shape_[3] - table[3]}, {0, 0, 0, 0});
  }

  void restrict_to(const Tensor& allowed) {
    mask = mask.defined() ? core::apply("and", {mask, allowed}) : allowed;
  }

  Shape shape_;
  Tensor lowest_;
};

Tensor zero_unless(const Tensor& condition, const Tensor& x) {
  return condition.defined() ? core::select(condition, x, core::scalar(0, x.dtype())) : x;
}

Tensor attend_at_once(Tensors operands, double scale, KeyVisibility visibility) {
  const Tensor has_key = visibility.open_empty_rows();
  const bool has_mask = visibility.mask.defined() && !visibility.is_causal;
  if (has_mask) operands.push_back(visibility.mask);
  if (visibility.bias.defined()) operands.push_back(visibility.bias);
  return zero_unless(has_key, call("core.attention", operands,
                                   {{"scale", scale},
                                    {"causal", visibility.is_causal},
                                    {"window", visibility.window},
                                    {"fill", -HUGE_VAL},
                                    {"dropout", 0},
                                    {"has_mask", has_mask},
                                    {"has_bias", visibility.bias.defined()},
                                    {"has_past", false}}));
}

// The result, and the stage of the scores that 'qk_matmul_output_mode' names.
Tensors attend_in_stages(const Call& call, const Tensors& operands, double scale,
                         KeyVisibility visibility) {
  const Tensor& q = operands[0];
  const Index sharers = q.shape()[1] / operands[1].shape()[1];
  const Tensor keys = core::transpose(repeat_heads(operands[1], sharers), {0, 1, 3, 2});
  const Tensor products = core::matmul(q, keys) * scale;
  const double cap = call.real("softcap", 0);
  const Tensor capped = cap > 0 ? core::apply("tanh", {products / cap}) * cap : products;
  const Tensor masked = visibility.applied_to(capped);
  const Tensor has_key = visibility.open_empty_rows();
  const Tensor scores =
      core::cast(visibility.applied_to(capped), call.dtype("softmax_precision", q.dtype()));
  const Tensor weights = zero_unless(has_key, core::cast(ops::core_softmax(scores, 3), q.dtype()));
  const Tensors stages{products, capped, masked, weights};
  return {core::matmul(weights, repeat_heads(operands[2], sharers)),
          stages.at(call.integer("qk_matmul_output_mode", 0))};
}

Tensors onnx_attention(const Call& call) {
  require(call.has("past_key") == call.has("past_value"), "a past needs both keys and values");
  const auto with_past = [&](const char* name, const char* past) {
    const Tensor fresh = with_head_axis(call, call.input(name), "kv_num_heads");
    return call.has(past) ? core::concatenate({call.input(past), fresh}, 2) : fresh;
  };
  const Tensor q = with_head_axis(call, call.x(), "q_num_heads");
  const Tensor k = with_past("K", "past_key");
  const Tensor v = with_past("V", "past_value");
  const Shape shape = q.shape();
  require(k.shape().slice(0, 3) == v.shape().slice(0, 3) && k.shape()[0] == shape[0] &&
              k.shape()[1] > 0 && shape[1] % k.shape()[1] == 0,
          "the queries {} do not fit the keys {} and the values {}", shape, k.shape(), v.shape());
  const KeyVisibility visibility(call, {{shape[0], shape[1], shape[2], k.shape()[2]}, q.dtype()},
                                 call.has("past_key") ? call.input("past_key").shape()[2] : 0);
  const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(shape[3])));
  const Tensors operands{q, k, core::cast(v, q.dtype())};
  const bool is_plain = call.num_outputs() < 4 && call.real("softcap", 0) <= 0 &&
                        call.dtype("softmax_precision", q.dtype()) == q.dtype();
  const Tensors results = is_plain ? Tensors{attend_at_once(operands, scale, visibility), {}}
                                   : attend_in_stages(call, operands, scale, visibility);
  return {call.x().shape().rank() == 3 ? without_head_axis(results[0]) : results[0], k, v,
          results[1]};
}

Tensor checked_from_0_to(const Tensor& indices, Index last, std::string_view name) {
  require(!is_floating(indices.dtype()), "'{}' is {}, but must hold integers", name,
          indices.dtype());
  const Tensor wide = core::cast(indices, DType::int64);
  const Tensor valid =
      core::apply("and", {core::apply("less_equal", 0, wide),
                          core::apply("less_equal", wide, static_cast<double>(last))});
  return core::check(wide, valid, fmt::format("'{}' must be from 0 to {}", name, last));
}

Tensors rotary_embedding(const Call& call) {
  const Tensor x = with_head_axis(call, call.x(), "num_heads");
  const Shape shape = x.shape();
  const Index stated = call.integer("rotary_embedding_dim", 0);
  const Index turned = stated == 0 ? shape[3] : stated;
  require(turned >= 0 && turned <= shape[3] && turned % 2 == 0,
          "it cannot turn {} of {} features in pairs", turned, shape[3]);
  const Index pairs = turned / 2;
  const auto by_token = [&](const char* name) {
    Tensor table = call.input(name);
    if (call.has("position_ids")) {
      const Index last = table.shape()[0] - 1;
      table = core::gather(table,
                           checked_from_0_to(call.input("position_ids"), last, "position_ids"), 0);
    }
    require(table.shape().rank() == 3 && table.shape()[2] == pairs,
            "'{}' must have {} angles for each token, but is {}", name, pairs,
            call.input(name).shape());
    return core::reshape(core::broadcast(table, {shape[0], shape[2], pairs}),
                         {shape[0], 1, shape[2], pairs});
  };
  const Tensor cosines = by_token("cos_cache");
  const Tensor sines = by_token("sin_cache");
  const bool alternates = call.flag("interleaved");
  const Tensor real = core::narrow(x, 3, 0, pairs, alternates ? 2 : 1);
  const Tensor imaginary = core::narrow(x, 3, alternates ? 1 : pairs, pairs, alternates ? 2 : 1);
  Tensors parts{cosines * real - sines * imaginary, sines * real + cosines * imaginary};
  if (alternates) {
    for (Tensor& part : parts) part = core::reshape(part, ops::joined(part.shape(), {1}));
    parts = {
        core::reshape(core::concatenate(parts, 4), ops::with_axis_replaced(shape, 3, {turned}))};
  }
  if (turned < shape[3]) parts.push_back(core::narrow(x, 3, turned, shape[3] - turned));
  const Tensor y = core::concatenate(parts, 3);
  return {call.x().shape().rank() == 3 ? without_head_axis(y) : y};
}

Tensors tensor_scatter(const Call& call) {
  const Shape shape = call.x().shape();
  const Tensor& update = call.input("update");
  const int axis = call.axis("axis", -2, shape.rank());
  require(axis > 0, "'axis' must not be that of the batch");
  const Index capacity = shape[axis];
  const Index count = update.shape()[axis];
  require(update.shape() == ops::with_axis_replaced(shape, axis, {count}) && count <= capacity,
          "the update {} does not fit the cache {}", update.shape(), shape);
  const Tensor starts = call.has("write_indices")
                            ? core::reshape(call.input("write_indices"), {shape[0], 1, 1})
                            : core::scalar(0, DType::int64);
  const auto wrapped = [&](const Tensor& places) {
    return core::apply("remainder", places, static_cast<double>(capacity));
  };
  const Tensor places =
      call.text("mode") == "circular"
          ? wrapped(wrapped(starts) + static_cast<double>(capacity) + core::range(count))
          : checked_from_0_to(starts, capacity - count, "write_indices") + core::range(count);
  const ops::AxisSplit split(shape, axis);
  const Shape lines{shape[0], shape.slice(1, axis).num_elements(), 1};
  const Tensor firsts =
      core::reshape(core::range(split.outer), lines) * static_cast<double>(capacity);
  const Tensor cache =
      core::scatter(core::reshape(call.x(), {split.outer * capacity, split.inner}), firsts + places,
                    core::reshape(update, {lines[0], lines[1], count, split.inner}), 0, "replace");
  return {core::reshape(cache, shape)};
}

// The recurrence is unrolled, with about a dozen nodes for each token.
constexpr Index most_linear_attention_tokens = 1024;

Tensors linear_attention(const Call& call) {
  const auto by_head = [&](const char* name, const char* heads_key) {
    require(call.input(name).shape().rank() == 3, "'{}' must have 3 axes", name);
    return with_head_axis(call, core::cast(call.input(name), DType::float32), heads_key);
  };
  const bool has_value_heads = call.integer("v_num_heads", 0) != 0;
  const char* const state_heads_key = has_value_heads ? "v_num_heads" : "kv_num_heads";
  Tensor q = by_head("query", "q_num_heads");
  Tensor k = by_head("key", "kv_num_heads");
  const Tensor v = by_head("value", state_heads_key);
  const auto [batch, heads, tokens] = std::tuple(v.shape()[0], v.shape()[1], v.shape()[2]);
  const Index depth = k.shape()[3];
  const Index width = v.shape()[3];
  require(depth > 0 && width > 0, "each head needs features");
  require(has_value_heads ? q.shape() == k.shape() && heads % k.shape()[1] == 0
                          : q.shape()[1] % heads == 0,
          "the heads of the queries, keys and values do not fit each other");
  if (has_value_heads) {
    q = repeat_heads(q, heads / q.shape()[1]);
    k = repeat_heads(k, heads / k.shape()[1]);
  }
  require(k.shape() == Shape{batch, heads, tokens, depth} &&
              q.shape() == Shape{batch, q.shape()[1], tokens, depth},
          "the queries {} do not fit the keys {} and the values {}", q.shape(), k.shape(),
          v.shape());
  require(tokens <= most_linear_attention_tokens,
          "it takes at most {} tokens at once, not {}; pass the state from piece to piece",
          most_linear_attention_tokens, tokens);

  const std::string rule = call.text("update_rule");
  require(
      call.has("decay") == rule.starts_with("gated") && call.has("beta") == rule.ends_with("delta"),
      "only a gated rule has 'decay', only a delta rule has 'beta', and each needs it");
  Tensor gates;
  Tensor rates;
  if (call.has("decay")) gates = core::apply("exp", {by_head("decay", state_heads_key)});
  if (call.has("beta")) {
    const Tensor beta = core::cast(call.input("beta"), DType::float32);
    rates = with_head_axis(call, core::broadcast(beta, {batch, tokens, heads}), state_heads_key);
  }
  require(!gates.defined() || gates.shape() == k.shape() ||
              gates.shape() == Shape{batch, heads, tokens, 1},
          "'decay' must have an element for each head, or for each feature of the keys");

  const Shape state_shape{batch, heads, depth, width};
  Tensor state = call.has("past_state") ? call.input("past_state")
                                        : core::full(state_shape, 0, call.x().dtype());
  require(state.shape() == state_shape, "'past_state' is {}, but must be {}", state.shape(),
          state_shape);
  const DType state_type = state.dtype();
  state = core::cast(state, DType::float32);
  const Index sharers = q.shape()[1] / heads;
  Tensors outputs{core::full({batch, 0, heads * sharers * width}, 0, DType::float32)};
  Tensors states{core::full(ops::with_axis_inserted(state_shape, 1, 0), 0, DType::float32)};
  for (Index token = 0; token < tokens; ++token) {
    const auto row = [&](const Tensor& x) { return core::narrow(x, 2, token, 1); };
    const auto column = [&](const Tensor& x) { return core::transpose(row(x), {0, 1, 3, 2}); };
    if (gates.defined()) state = state * column(gates);
    Tensor news = row(v);
    if (rates.defined()) news = row(rates) * (news - core::matmul(row(k), state));
    state = state + column(k) * news;
    const Tensor read = core::matmul(core::reshape(row(q), {batch, heads, sharers, depth}), state);
    outputs.push_back(core::reshape(read, {batch, 1, heads * sharers * width}));
    if (call.num_outputs() > 2) {
      states.push_back(core::reshape(state, ops::with_axis_inserted(state_shape, 1, 1)));
    }
  }
  const double stated = call.real("scale", 0);
  const double scale = stated != 0 ? stated : 1 / std::sqrt(static_cast<double>(depth));
  return {core::cast(core::concatenate(outputs, 1) * scale, call.x().dtype()),
          core::cast(state, state_type), core::cast(core::concatenate(states, 1), state_type)};
}

Tensors grouped_matmul(const Call& call) {
  const Tensor& x = call.x();
  const Shape choices = call.input("group_indices").shape();
  require(x.shape().rank() == 2 && call.input("weights").shape().rank() == 3 &&
              choices.rank() == 2 && choices[0] == x.shape()[0],
          "it needs a matrix, a stack of matrices, and a row of indices for each row of the first");
  const Tensor weights = call.flag("transB") ? core::transpose(call.input("weights"), {0, 2, 1})
                                             : call.input("weights");
  const auto [groups, rows, width] = std::tuple(weights.shape()[0], choices[0], weights.shape()[2]);
  const Shape shape{rows, choices[1], width};
  if (shape.num_elements() == 0) return {core::full(shape, 0, x.dtype())};
  const Tensor chosen = checked_from_0_to(call.input("group_indices"), groups - 1, "group_indices");
  Tensor y;
  // It copies the chosen matrices only if that takes no more memory than all of them have.
  if (choices.num_elements() <= groups) {
    y = core::matmul(core::reshape(x, {rows, 1, 1, x.shape()[1]}),
                     core::gather(weights, chosen, 0));
  } else {
    const Tensor all = core::reshape(core::matmul(x, weights), {groups * rows, width});
    y = core::gather(all, chosen * static_cast<double>(rows) + core::coordinates(choices, 0), 0);
  }
  y = core::reshape(y, shape);
  if (!call.has("bias")) return {y};
  require(call.input("bias").shape() == Shape{groups, width}, "'bias' must be {}",
          Shape{groups, width});
  return {y + core::gather(call.input("bias"), chosen, 0)};
}

void define_onnx_attention() {
  define({{"Attention", "Q K V attn_mask past_key past_value nonpad_kv_seqlen",
           "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap "
           "softmax_precision:type left_window_size right_window_size",
           onnx_attention, 4},
          {"RotaryEmbedding", "X cos_cache sin_cache position_ids",
           "interleaved num_heads rotary_embedding_dim", rotary_embedding},
          {.op_type = "TensorScatter",
           .inputs = "past_cache update write_indices",
           .attributes = "axis mode=linear|circular",
           .compute = tensor_scatter,
           .keeps_16_bits = true},
          {.op_type = "LinearAttention",
           .inputs = "query key value past_state decay beta",
           .attributes = "chunk_size kv_num_heads q_num_heads v_num_heads scale "
                         "update_rule=gated_delta|linear|gated|delta",
           .compute = linear_attention,
           .most_outputs = 3,
           .keeps_16_bits = true},
          {"GroupedMatMul", "input weights group_indices bias", "transB", grouped_matmul}});
}

const ops::Family onnx_attention_family(define_onnx_attention);

}  // namespace
}  // namespace parton::onnx
