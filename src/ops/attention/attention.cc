#include "ops/attention/attention.h"

#include <cmath>

#include "base/storage.h"
#include "ops/attention/kernel.h"
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/nn/backward_kernel.h"

namespace parton::ops {
namespace {

struct Attention final : BackwardKernel, AttentionForm {
  void fields(Fields& fields) override {
    fields.required("heads", heads);
    fields.required("kv_heads", kv_heads);
    fields.optional("causal", causal);
    fields.optional("window", window);
    fields.optional("scale", scale);
    fields.optional("dropout", dropout);
    fields.optional("use_mask", use_mask);
    fields.optional("long_mask", long_mask);
    fields.optional("cache_slot", cache_slot);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_count("heads", heads, 1);
    require_count("kv_heads", kv_heads, 1);
    require_count("window", window, 0);
    require_count("cache_slot", cache_slot.value_or(0), 0);
    require(heads % kv_heads == 0, "{} heads do not divide among {} kv_heads", heads, kv_heads);
    require(causal || !cache_slot, "only a causal one can read a cache");
    require(long_mask || !use_mask || !cache_slot, "with a cache, a mask must be a long_mask");
    require(std::isfinite(scale.value_or(1)), "'scale' must be finite");
  }

  int num_inputs() const override { return count_inputs(); }
  int num_input_grads() const override { return 3; }
  Behavior behavior(bool training) const override { return {.random = training && dropout > 0}; }
  std::optional<Options> attrs_for_fixed_mode(bool training) const override {
    return training ? std::nullopt : std::optional(Options{{"dropout", 0}});
  }
  std::optional<Symbol> mxnet_spelling() const override { return attention_in_mxnet(*this); }

  AttentionRules rules_for(const Shape& queries, bool training) const {
    const Index features = queries[2] / heads;
    return {scale.value_or(1 / std::sqrt(static_cast<double>(features))), causal, window,
            forbidden_score, training ? dropout : 0};
  }

  // With an axis for the heads, and one for the queries.
  static Shape as_table(const Shape& mask) {
    return {mask[0], 1, mask.rank() == 3 ? mask[1] : 1, mask[-1]};
  }

  void check_mask(const Shape& mask, const Shape& q, Index keys) const {
    require(mask.rank() == 2 || mask.rank() == 3, "the mask must have two or three axes");
    const Shape table = as_table(mask);
    require((table[0] == 1 || table[0] == q[0]) && (table[2] == 1 || table[2] == q[1]) &&
                (long_mask ? table[3] >= keys : table[3] == keys || table[3] == 1),
            "the mask is {}, but there are {} sequences, with {} queries and {} keys", mask, q[0],
            q[1], keys);
  }

  void check_cache(ShapeInputs& inputs, Index slot) const {
    const Shape& k = inputs[1].shape;
    const auto& [cache, dtype] = inputs[cache_input()];
    require(cache.rank() == 5 && cache[0] >= slot + 2 && cache[1] == k[0] && cache[2] == kv_heads &&
                cache[4] == k[2] / kv_heads && k == inputs[2].shape && dtype == inputs.dtype(0),
            "the cache is of another batch size, type or model; clear() it first");
    require(k[1] > 0, "a call with a cache needs at least one token");
    inputs.expect(cache_input() + 1, {{1}, DType::int64});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [q, dtype] = require_real(inputs[0]);
    const Shape k = inputs[1].shape;
    const Shape v = inputs[2].shape;
    require(q.rank() == 3 && k.rank() == 3 && v.rank() == 3,
            "the queries, keys and values must each be batch x length x features");
    require(q[2] > 0 && q[2] % heads == 0 && v[2] % kv_heads == 0,
            "the queries' features must divide into {} heads, and the values' into {}", heads,
            kv_heads);
    inputs.expect(1, {{q[0], k[1], q[2] / heads * kv_heads}, dtype});
    inputs.expect(2, {{q[0], k[1], v[2]}, dtype});
    rules_for(q, true).check(q[1], k[1]);
    if (use_mask) check_mask(inputs[3].shape, q, k[1]);
    if (cache_slot) check_cache(inputs, *cache_slot);
    return {{{q[0], q[1], v[2] / kv_heads * heads}, dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return 2.0 * static_cast<double>(inputs[1].shape[1]) *
           static_cast<double>(inputs[0].shape.num_elements() + outputs[0].shape.num_elements());
  }

  // How many past tokens the cache, and the mask beside the new keys, have room for.
  Index longest_past(const Shape& cache, const Shape& mask, Index keys) const {
    return use_mask ? std::min(cache[3], mask[-1] - keys) : cache[3];
  }
  std::string length_rule(Index most) const {
    return fmt::format("the cache's length must be from 0 to {}{}", most,
                       use_mask ? ", since the mask must cover its tokens and the new ones" : "");
  }

  void solve(std::span<const TensorView> inputs, bool training, std::uint64_t random_key,
             FunctionRef<void(const AttentionProblem&)> kernel) const {
    AttentionProblem problem{.rules = rules_for(inputs[0].shape(), training),
                             .dtype = inputs[0].spec.dtype,
                             .queries = ByHead::of(inputs[0], heads),
                             .keys = ByHead::of(inputs[1], kv_heads),
                             .values = ByHead::of(inputs[2], kv_heads),
                             .random_key = random_key};
    std::optional<Storage> truths;
    if (use_mask) {
      const TensorView table{truths.emplace(inputs[3].size()).data(),
                             {as_table(inputs[3].shape()), DType::boolean}};
      convert_tensor(inputs[3], table, 1);
      problem.mask = ByHead::of(table);
    }
    if (cache_slot) {
      const TensorView& cache = inputs[cache_input()];
      const TensorSpec slot{cache.shape().slice(1), cache.spec.dtype};
      std::byte* const keys = cache.as<std::byte>() + *cache_slot * slot.num_bytes();
      problem.past_keys = ByHead::of({keys, slot});
      problem.past_values = ByHead::of({keys + slot.num_bytes(), slot});
      problem.past_length = *inputs[cache_input() + 1].as<Index>();
      const Index most = longest_past(cache.shape(), inputs[3].shape(), inputs[1].shape()[1]);
      if (problem.past_length < 0 || problem.past_length > most) {
        throw InvalidValue(fmt::format("{}, but is {}", length_rule(most), problem.past_length));
      }
    }
    kernel(problem);
  }

  void compute(const KernelArgs& args) const override {
    solve(args.inputs, args.training, args.random_key, [&](const AttentionProblem& problem) {
      attend(problem, ByHead::of(args.outputs[0], heads), args.num_threads);
    });
  }

  void compute_backward(const BackwardArgs& args) const override {
    const std::span<const TensorView> out = args.input_grads;
    solve(args.inputs, args.training, args.random_key, [&](const AttentionProblem& problem) {
      attend_backward(
          problem, ByHead::of(args.output_grads[0], heads),
          {ByHead::of(out[0], heads), ByHead::of(out[1], kv_heads), ByHead::of(out[2], kv_heads)},
          args.num_threads);
    });
  }

  Tensors past_of(const Tensors& inputs, Index slot) const {
    const Tensor& cache = inputs[cache_input()];
    const Tensor& length = inputs[cache_input() + 1];
    const Index most = longest_past(cache.shape(), inputs[3].shape(), inputs[1].shape()[1]);
    const Tensor valid =
        core::apply("equal", {length, core::clamp(length, 0, static_cast<double>(most))});
    const auto part = [&](Index index) {
      return core::reshape(core::narrow(cache, 0, index, 1), cache.shape().slice(1));
    };
    return {part(slot), part(slot + 1), core::check(length, valid, length_rule(most))};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto by_head = [&](int input, Index count) {
      const Shape shape = args.inputs[input].shape();
      return core::transpose(
          core::reshape(args.inputs[input], {shape[0], shape[1], count, shape[2] / count}),
          {0, 2, 1, 3});
    };
    const AttentionRules rules = rules_for(args.inputs[0].shape(), args.training);
    Tensors operands{by_head(0, heads), by_head(1, kv_heads), by_head(2, kv_heads)};
    if (use_mask) {
      const Tensor& mask = args.inputs[3];
      operands.push_back(core::reshape(core::cast(mask, DType::boolean), as_table(mask.shape())));
    }
    if (cache_slot) {
      for (const Tensor& part : past_of(args.inputs, *cache_slot)) operands.push_back(part);
    }
    if (rules.dropout > 0) operands.push_back(args.random_key);
    const Tensor result = call("core.attention", operands,
                               {{"scale", rules.scale},
                                {"causal", causal},
                                {"window", window},
                                {"fill", rules.fill},
                                {"dropout", rules.dropout},
                                {"has_mask", use_mask},
                                {"has_bias", false},
                                {"has_past", cache_slot.has_value()}});
    return {core::reshape(core::transpose(result, {0, 2, 1, 3}), args.outputs[0].shape)};
  }
};

void register_fused_attention() {
  register_operator<Attention>({"_attention", {"queries", "keys", "values"}});
}

const Family fused_attention_family(register_fused_attention);

}  // namespace
}  // namespace parton::ops
